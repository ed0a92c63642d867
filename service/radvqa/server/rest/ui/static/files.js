// Turns what the user gave (files, directories, zips) into Blobs that no later change on disk can alter.
import { isZip, listZipMembers } from "./zip.js";

const maxFileCount = Number(document.body.dataset.maxStudyFiles);
const maxByteCount = Number(document.body.dataset.maxStudyBytes);

/** Copies `items`, each a File, a Blob or a FileSystemEntry, with directories and zips expanded. */
export async function copyFiles(items, signal) {
  const files = [];
  let byteCount = 0;
  for await (const file of listFiles(items)) {
    signal.throwIfAborted();
    files.push(file);
    byteCount += file.size;
    if (files.length > maxFileCount || byteCount > maxByteCount) {
      const limits = `${maxFileCount.toLocaleString("en")} files and ${maxByteCount / 2 ** 30} GiB`;
      throw new Error(`A study may have ${limits}. Open fewer series at a time.`);
    }
  }
  if (files.length === 0) throw new Error("There are no files to open.");
  const copies = [];
  for (const file of files) {
    signal.throwIfAborted();
    copies.push(await copyFile(file));
  }
  return copies;
}

async function copyFile(file) {
  try {
    return await new Response(await file.stream()).blob();
  } catch {
    throw new Error("A file cannot be read: it is damaged, has changed on disk, or does not fit in memory.");
  }
}

async function* listFiles(items) {
  for (const item of items) {
    if (item.isDirectory) {
      yield* listDirectory(item);
      continue;
    }
    const file = item.isFile ? await new Promise((resolve, reject) => item.file(resolve, reject)) : item;
    if (await isZip(file)) yield* listZipMembers(file);
    else yield file;
  }
}

async function* listDirectory(directory) {
  const reader = directory.createReader();
  // Each call returns one batch of entries, and an empty one at the end.
  const readBatch = () => new Promise((resolve, reject) => reader.readEntries(resolve, reject));
  for (let entries; (entries = await readBatch()).length > 0; ) yield* listFiles(entries);
}
