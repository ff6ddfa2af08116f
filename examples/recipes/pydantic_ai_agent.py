"""Skills as the tools of a Pydantic AI agent."""

import asyncio
import os
import sys

from pydantic_ai import Agent, Tool

from skillcell import AsyncClient


async def main(request: str) -> None:
    async with AsyncClient() as skills:
        toolbox = await skills.tools(request)

        def adapted(tool):
            async def run(**arguments):
                return (await skills.use(toolbox, tool.name, arguments)).text

            return Tool.from_schema(run, tool.name, tool.description, tool.parameters)

        agent = Agent(f"openai-chat:{os.environ['MODEL']}", tools=[adapted(tool) for tool in toolbox.tools])
        print((await agent.run(request)).output)


asyncio.run(main(sys.argv[1]))
