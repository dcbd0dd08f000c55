// What the model or a file says goes in as text. The only markup is the comparison, which the server escapes.
const byId = (id) => document.getElementById(id);
const show = (id, shown = true) => (byId(id).hidden = !shown);
let photo, requests, retry;

class Refusal extends Error {}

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

// Sends the photo, and gives the first line of the answer that is not a piece of text.
async function send(path, signal, onText) {
  const key = byId("key").value.trim();
  // A header holds bytes, and the server compares the key's UTF-8.
  const headers = key ? { Authorization: `Bearer ${String.fromCharCode(...new TextEncoder().encode(key))}` } : {};
  const url = `${path}?stream=${Boolean(onText)}&length=${byId("length").value}`;
  const response = await fetch(url, { method: "POST", body: photo, headers, signal });
  show("login", response.status === 401);
  if (response.status === 401) {
    byId("key").select();
    throw new Refusal(key ? "That key is wrong. Try again." : "This server needs its API key.");
  }
  for await (const event of jsonLines(response)) {
    signal.throwIfAborted();
    if (event.error) throw new Refusal(`${photo.name}: ${event.error}`);
    if (event.text === undefined) return event;
    onText(event.text);
  }
  throw new Error("the answer was cut short");
}

function fail(error, again) {
  const lost = "The connection to the server was lost. Check that flb-edge serve is running, then press Retry.";
  report(error instanceof Refusal ? error.message : lost, true);
  retry = again;
  show("retry", byId("login").hidden);
}

async function caption() {
  if (!photo) return;
  requests?.abort();
  const { signal } = (requests = new AbortController());
  for (const id of ["result", "copy", "retry", "why"]) show(id, false);
  for (const id of ["caption", "comparison"]) byId(id).replaceChildren();
  byId("result").classList.remove("unfinished");
  byId("copy").textContent = "Copy";
  byId("why").open = false;
  report("Looking…");
  try {
    await preview(signal);
    const whole = await send("caption", signal, (text) => {
      show("result");
      byId("caption").append(text);
      report("Writing…");
    });
    byId("caption").textContent = byId("photo").alt = whole.caption;
    for (const id of ["result", "copy", "why"]) show(id);
    report(`Written by ${whole.model}, and ${whole.checked ? "" : "not "}checked against the photo.`);
  } catch (error) {
    if (signal.aborted) return;
    byId("result").classList.add("unfinished");
    fail(error, caption);
  }
}

async function preview(signal) {
  try {
    await byId("photo").decode();
  } catch {
    signal.throwIfAborted();
    // Most browsers cannot show HEIC or TIFF.
    byId("photo").src = (await send("page/preview", signal)).image;
  }
  show("photo");
}

async function compare() {
  if (!byId("why").open || byId("comparison").hasChildNodes()) return;
  const { signal } = requests;
  byId("comparison").textContent = "Comparing…";
  try {
    byId("comparison").innerHTML = (await send("page/comparison", signal)).html;
  } catch (error) {
    if (signal.aborted) return;
    byId("comparison").replaceChildren();
    fail(error, compareAgain);
  }
}

function compareAgain() {
  report("");
  show("retry", false);
  byId("why").open = true;
  compare();
}

async function copy() {
  getSelection().selectAllChildren(byId("caption"));
  // Over plain HTTP from another machine, as on a phone, there is no clipboard API.
  const copied = await navigator.clipboard?.writeText(byId("caption").textContent).then(() => true, () => false);
  byId("copy").textContent = copied || document.execCommand("copy") ? "Copied" : "Selected: press Ctrl+C";
}

function choose(file) {
  if (!file) return;
  photo = file;
  URL.revokeObjectURL(byId("photo").src);
  Object.assign(byId("photo"), { src: URL.createObjectURL(file), alt: "", hidden: true });
  caption();
}

byId("file").onchange = (event) => {
  choose(event.target.files[0]);
  event.target.value = ""; // or choosing the same file again would do nothing
};
byId("login").onsubmit = (event) => {
  event.preventDefault();
  retry();
};
byId("retry").onclick = () => retry();
byId("length").onchange = caption;
byId("why").ontoggle = compare;
byId("copy").onclick = copy;
document.onpaste = (event) => choose(event.clipboardData.files[0]);
document.ondragover = document.ondragleave = document.ondrop = (event) => {
  event.preventDefault();
  byId("drop").classList.toggle("over", event.type === "dragover");
  if (event.type === "drop") choose(event.dataTransfer.files[0]);
};
