// Whatever the model or a file says goes in as text nodes, never as markup.
const byId = (id) => document.getElementById(id);
let photo, request;

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function report(message, failed = false) {
  byId("status").textContent = message;
  byId("status").classList.toggle("failed", failed);
}

async function* jsonLines(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const lines = (unfinished + chunk.value).split("\n");
    unfinished = lines.pop();
    yield* lines.map((line) => JSON.parse(line));
  }
}

function objectTable(objects) {
  const row = (tag, ...cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, cell)));
  const rows = objects.map(({ name, confidence }) =>
    row("td", name, element("meter", { value: confidence, low: 0.5, optimum: 1 }), confidence.toFixed(2)));
  return rows.length ? [element("table", {}, row("th", "Object", "Confidence", ""), ...rows)] : [];
}

function section(title, paragraphs) {
  return paragraphs.length ? [element("h2", {}, title), ...paragraphs.map((p) => element("p", {}, ...p))] : [];
}

function showExplanation({ plain, grounded }) {
  const marked = ({ text, instead_of }) =>
    instead_of ? element("mark", { className: "changed", title: `instead of ${instead_of}` }, text) : text;
  const why = ({ reason, object }) => (object ? `${reason}: ${object.name}, ${object.confidence.toFixed(2)}` : reason);
  const changed = grounded.pieces.filter((piece) => piece.instead_of);
  byId("method").textContent = grounded.method;
  if (grounded.pieces.length) byId("grounded").replaceChildren(...grounded.pieces.map(marked));
  byId("plain-details").replaceChildren(...objectTable(plain.objects));
  byId("grounded-details").replaceChildren(
    ...objectTable(grounded.objects),
    ...section("Changed by the boost", changed.map((piece) => [marked(piece), ` instead of ${piece.instead_of}`])),
    ...section("Taken back", grounded.dropped.map((dropped) =>
      [element("del", {}, dropped.text), " ", element("span", { className: "quiet" }, why(dropped))])),
  );
}

async function caption() {
  if (!photo) return;
  request?.abort();
  const { signal } = (request = new AbortController());
  for (const id of ["grounded", "plain", "grounded-details", "plain-details"]) byId(id).replaceChildren();
  byId("results").hidden = true;
  report("Looking…");
  try {
    const headers = byId("key").value ? { Authorization: `Bearer ${byId("key").value}` } : {};
    const url = `explain?stream=true&length=${byId("length").value}`;
    const response = await fetch(url, { method: "POST", body: photo, headers, signal });
    if (response.status === 401) byId("key-row").hidden = false;
    for await (const event of jsonLines(response)) {
      if (signal.aborted) return;
      if (event.error) throw new Error(event.error);
      byId("results").hidden = false;
      if (!event.side) {
        showExplanation(event);
        return report(`${photo.name}, by ${event.model}`);
      }
      byId(event.side).append(event.text);
      report("Writing…");
    }
    throw new Error("the server stopped before it had finished");
  } catch (error) {
    if (!signal.aborted) report(error.message, true);
  }
}

function choose(file) {
  if (!file) return;
  photo = file;
  URL.revokeObjectURL(byId("photo").src);
  Object.assign(byId("photo"), { src: URL.createObjectURL(file), hidden: false });
  caption();
}

byId("photo").onerror = () => (byId("photo").hidden = true); // most browsers cannot show HEIC or TIFF
byId("file").onchange = (event) => {
  choose(event.target.files[0]);
  event.target.value = ""; // or choosing the same file again would do nothing
};
byId("length").onchange = byId("key").onchange = caption;
document.onpaste = (event) => choose(event.clipboardData.files[0]);
document.ondragover = document.ondragleave = document.ondrop = (event) => {
  event.preventDefault();
  byId("drop").classList.toggle("over", event.type === "dragover");
  if (event.type === "drop") choose(event.dataTransfer.files[0]);
};
