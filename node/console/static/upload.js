// Sends the file as the whole body of the request. The file's name is not sent, as it often names a patient.
"use strict";

const form = document.getElementById("upload");
const { site, file, shot } = form.elements;
const fault = document.getElementById("fault");
const sending = document.getElementById("sending");
const chosenKind = () => form.querySelector("[name=kind]:checked");

function showFieldsOfKind() {
  const kind = chosenKind();
  for (const each of form.querySelectorAll("[data-for]")) each.hidden = !each.dataset.for.includes(kind.value);
  site.disabled = kind.value === "photo";
  file.accept = kind.dataset.accept; // an iPhone then gives a HEIC photo as JPEG
}

function show({ isSending = false, message = "" }) {
  fault.textContent = message;
  fault.hidden = !message;
  sending.hidden = !isSending;
  for (const button of form.querySelectorAll("button")) button.disabled = isSending;
}

function send(content) {
  const kind = chosenKind();
  if (content.size > kind.dataset.megabytes * 2 ** 20) {
    return show({ message: `The file is over ${kind.dataset.megabytes} MB, the limit.` });
  }
  const stated = { kind: kind.value, site: site.disabled || site.value === "none" ? "" : site.value };
  const request = new XMLHttpRequest(); // fetch does not report an upload's progress
  request.open("POST", `/try?${new URLSearchParams(stated)}`);
  request.setRequestHeader("X-CSRF-Token", document.querySelector("[name=csrf-token]").content);
  request.upload.onprogress = (sent) => (sending.querySelector("progress").value = sent.loaded / (sent.total || 1));
  request.onerror = () => show({ message: "The file did not reach the node. Send it again." });
  request.onload = () => {
    if (request.status === 202) location.assign(request.responseText);
    else show({ message: request.responseText });
  };
  show({ isSending: true });
  request.send(content);
}

form.addEventListener("change", showFieldsOfKind);
form.addEventListener("submit", (event) => {
  event.preventDefault();
  send(file.files[0]);
});
document.getElementById("camera").addEventListener("click", () => shot.click());
shot.addEventListener("change", () => {
  if (shot.files.length) send(shot.files[0]);
  shot.value = ""; // otherwise a second photo with the same name would fire no change event
});
addEventListener("pageshow", () => {
  show({});
  showFieldsOfKind();
});
