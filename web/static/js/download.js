// Downloads from the host. The page fetches each file itself, so that a failure is a message and not a page of JSON.

import { fetchFile } from "./api.js";
import { el } from "./dom.js";
import { errorText, toast } from "./widgets.js";

// The browser reads the file some time after the click, and does not say when it is done.
const keepMilliseconds = 60000;

/**
 * Returns the file name in a Content-Disposition header, as Go's mime package writes it.
 * @param {string} header
 */
function nameIn(header) {
  const [, encoded, quoted, plain] = /;\s*filename(?:\*=utf-8''([^;]*)|="((?:[^"\\]|\\.)*)"|=([^;]*))/i.exec(header) ?? [];
  return encoded ? decodeURIComponent(encoded) : quoted?.replace(/\\(.)/g, "$1") ?? plain;
}

/**
 * Returns the name under which the host lets a sender's file be downloaded: its last part, without the characters that
 * are invisible or change the direction of text. A test holds this to downloadName in admin/files.go.
 * @param {string} name
 */
export function downloadName(name) {
  const visible = name.replace(/(?!\p{Join_Control})[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, "");
  const last = visible.split(/[/\\]/).at(-1) ?? "";
  return /[^.\p{White_Space}](.*[^.\p{White_Space}])?/su.exec(last)?.[0] ?? "file";
}

/** @param {HTMLAnchorElement} link */
async function download(link) {
  const { content, headers } = await fetchFile(link.href);
  // With the sender's own type, the address could be opened as a page of this origin.
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  el("a", { href, download: nameIn(headers.get("Content-Disposition") ?? "") || link.download }).click();
  setTimeout(() => URL.revokeObjectURL(href), keepMilliseconds);
}

/** Takes over every link of the page that downloads from the host. */
export function handleDownloads() {
  document.addEventListener("click", async (event) => {
    const link = event.target instanceof Element && event.target.closest("a[download]");
    if (!(link instanceof HTMLAnchorElement) || link.origin !== location.origin) return;
    event.preventDefault();
    if (link.ariaBusy) return;
    link.ariaBusy = "true";
    try {
      await download(link);
    } catch (error) {
      toast(`Could not download ${link.download}. ${errorText(error)}`, "bad");
    } finally {
      link.ariaBusy = null;
    }
  });
}
