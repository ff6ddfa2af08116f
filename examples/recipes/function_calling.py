"""A plain function-calling loop, against any endpoint that speaks OpenAI's chat API."""

import os
import sys

from openai import OpenAI

from skillcell import Client

request = sys.argv[1]
model, skills = OpenAI(), Client()
tools = skills.tools(request)
messages = [{"role": "user", "content": request}]
for _ in range(8):
    reply = model.chat.completions.create(model=os.environ["MODEL"], messages=messages, tools=tools.openai())
    message = reply.choices[0].message
    if not message.tool_calls:
        print(message.content)
        break
    messages += [message, *(skills.answer(tools, call) for call in message.tool_calls)]
