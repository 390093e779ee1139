for (const button of document.querySelectorAll("button[data-url]")) {
  button.onclick = async () => {
    const reply = await fetch(button.dataset.url, { method: button.dataset.method });
    if (reply.ok) location.assign("./");
    else alert((await reply.json()).error);
  };
}
