export async function ask(path, query, options) {
  const response = await fetch(`${path}?${new URLSearchParams(query)}`, options).catch(() => {
    throw new Error("The server does not answer. Is `flora review` still running?");
  });
  if (!response.ok && response.status !== 409) throw new Error(await response.text());
  return response;
}

// Each JPEG is preceded by its length, in four bytes.
export async function askForJpegs(path, query) {
  const bytes = await (await ask(path, query)).arrayBuffer();
  const jpegs = [];
  for (let at = 0; at < bytes.byteLength; ) {
    const length = new DataView(bytes).getUint32(at);
    jpegs.push(new Blob([new Uint8Array(bytes, at + 4, length)], { type: "image/jpeg" }));
    at += 4 + length;
  }
  return jpegs;
}
