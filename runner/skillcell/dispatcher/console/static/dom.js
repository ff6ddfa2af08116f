// Builds elements. A string only ever becomes text, so nothing that the API returns can be markup.

// Characters that show nothing, or that reorder their neighbours.
const UNSEEN = /((?![\n\t])[\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}])/u;

/** Shows such a character as its code point. */
function codePointMark(character) {
  const mark = document.createElement("span");
  mark.className = "unseen";
  mark.title = "A character that is invisible, or changes the direction of text";
  mark.textContent = `U+${character.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}`;
  return mark;
}

function nodes(children) {
  const made = document.createDocumentFragment();
  for (const child of children.flat(Infinity)) {
    if (child instanceof Node) made.append(child);
    else if (child != null && child !== false && child !== "") {
      // The pattern captures, so every second part is one of its matches.
      String(child)
        .split(UNSEEN)
        .forEach((part, at) => made.append(at % 2 ? codePointMark(part) : part));
    }
  }
  return made;
}

export function fill(element, ...children) {
  element.replaceChildren(nodes(children));
  return element;
}

function build(element, children) {
  const [first] = children;
  const attributes = first?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

/**
 * Makes an element: h("p.note", {id: "a"}, "text", child). A plain object in second place is taken as the attributes.
 * So wrap a value from the API in an array, or an object that a skill returned could set attributes.
 */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = build(document.createElement(tag), children);
  element.classList.add(...classes);
  return element;
}

export function svg(tag, ...children) {
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), children);
}

export function save(name, content) {
  // With this type the browser saves the content and never renders it, whatever a skill wrote.
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

let ids = 0;
export const newId = () => `id${++ids}`;
