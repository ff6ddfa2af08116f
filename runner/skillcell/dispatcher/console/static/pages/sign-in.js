// The form that exchanges a token for a session.

import { signIn } from "../api.js";
import { h } from "../dom.js";
import { action, code, field, problem } from "../widgets.js";

export default function page(enter, error) {
  const token = h("input", { type: "password", autocomplete: "off", required: true });
  // The API's hint says how to send a header, which is no help to a person.
  const withoutHint = (refusal) => (refusal.code === "unauthenticated" ? { message: refusal.message } : refusal);
  const trouble = h("div", error && problem(withoutHint(error)));
  const onsubmit = action(trouble, async () => {
    const given = token.value.trim();
    token.value = "";
    await signIn(given).catch((refusal) => Promise.reject(withoutHint(refusal)));
    await enter();
  });
  return h(
    "main.sign-in",
    h("p.brand", h("img", { src: "/console/icon.svg", alt: "" }), "Skillcell"),
    h(
      "form.card",
      { onsubmit },
      h("h1", "Sign in"),
      trouble,
      field("Token", token, "It is exchanged for a session of at most 8 hours, and is not kept."),
      h("p", h("button.primary", "Sign in")),
    ),
    h(
      "p.muted",
      "An admin makes a token with ",
      code("skillcell token create"),
      ". The operator's is in ",
      code("operator/token"),
      " in the stack's home.",
    ),
  );
}
