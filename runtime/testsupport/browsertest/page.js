// Runs in the page, to find things as a person would. A function that returns null is retried.
(() => {
  const all = (selector, within = document) => [...within.querySelectorAll(selector)].filter((element) => element.checkVisibility());
  // While a dialog is open, nothing else can be used. A question about a dialog comes after it in the page.
  const usable = (selector) => all(selector, [...document.querySelectorAll("dialog[open]")].at(-1) ?? document);
  const named = (elements, name) => elements.find((element) =>
    [...element.childNodes, element.querySelector("h2")?.firstChild].some((part) => part?.textContent.trim() === name));
  const control = (label) => named(usable("label"), label)?.control;
  const loaded = () => document.readyState === "complete";
  // A form is busy until the reply to its last submit has arrived, and ignores another submit until then.
  const ready = (element) => (loaded() && element && !element.closest("[aria-disabled=true], [aria-busy=true], :disabled") ? element : null);
  const pressable = (name, within) => ready(named(usable(`${within} :is(a, button, summary, label)`), name));

  // The page can move before the click comes. One that lands elsewhere is dropped, and Click retries.
  function guardClick(element) {
    globalThis.clickMissed = true;
    globalThis.clickGuard?.abort();
    globalThis.clickGuard = new AbortController();
    addEventListener("click", (event) => {
      globalThis.clickMissed = !element.contains(event.target);
      if (!globalThis.clickMissed) return;
      event.preventDefault();
      event.stopPropagation();
    }, { capture: true, once: true, signal: globalThis.clickGuard.signal });
  }

  // Measures what the next frame shows. A page may still scroll in its own resize observers, which run before a newer one.
  const painted = (measure) => new Promise((resolve) => {
    const observer = new ResizeObserver(() => {
      observer.disconnect();
      resolve(measure());
    });
    observer.observe(document.documentElement);
  });

  // Returns null if the element is covered or out of view.
  function middle(element) {
    const [box] = element.getClientRects();
    const point = box && [box.x + box.width / 2, box.y + box.height / 2];
    return point && element.contains(document.elementFromPoint(...point)) ? point : null;
  }

  function focusState(found) {
    if (!found) return null;
    const element = found.control ?? found;
    return {
      Focused: element === document.activeElement,
      BeforeFocus: Boolean(document.activeElement.compareDocumentPosition(element) & Node.DOCUMENT_POSITION_PRECEDING),
      Outlined: getComputedStyle(element).outlineStyle !== "none",
      Key: element.type === "checkbox" ? " " : "\r",
    };
  }

  return {
    focusStateOfButton: (name, within) => focusState(pressable(name, within)),
    focusStateOfField: (label) => focusState(ready(control(label))),
    point(name, within) {
      const element = pressable(name, within);
      if (!element) return null;
      element.scrollIntoView({ block: "center" });
      const point = middle(element);
      if (point) guardClick(element);
      return point;
    },
    paintedPoint(name, within) {
      const element = pressable(name, within);
      element?.scrollIntoView({ block: "center" });
      return element && painted(() => middle(element));
    },
    boxes: (selector) => painted(() => all(selector).map((element) => element.getBoundingClientRect())
      .map(({ x, y, height }) => [x, y, height].map(Math.round).join())),
    focus(label) {
      const element = ready(control(label));
      if (!element) return null;
      element.focus();
      element.select?.();
      return element.id;
    },
    choose(label, text) {
      const option = [...ready(control(label))?.options ?? []].find((candidate) => candidate.text === text);
      if (!option) return null;
      option.selected = true;
      for (const type of ["input", "change"]) option.parentElement.dispatchEvent(new Event(type, { bubbles: true }));
      return true;
    },
    value: (label) => control(label)?.value ?? null,
    error: (label) => document.getElementById(control(label)?.getAttribute("aria-errormessage"))?.textContent ?? null,
    text: (selector) => (loaded() ? all(selector).map((element) => element.innerText).join("\n") : null),
    report: () => [
      location.href,
      ...all("input, textarea").filter((field) => field.value).map((field) => `${field.name} = ${field.value.slice(0, 100)}`),
      (document.querySelector("main") ?? document.body).innerText,
      ...all("dialog").map((dialog) => dialog.innerText),
    ].join("\n"),
    layoutProblems() {
      const { scrollWidth, clientWidth } = document.documentElement;
      const unlabelled = all("input, select, textarea").filter((element) => element.labels.length === 0 && !element.ariaLabel);
      const ids = [...document.querySelectorAll("[id]")].map((element) => element.getAttribute("id"));
      return [
        ...(scrollWidth > clientWidth ? [`it scrolls sideways, being ${scrollWidth} px wide`] : []),
        ...all(".card").filter((card) => card.scrollWidth > card.clientWidth).map((card) => `the card #${card.id} overflows`),
        ...unlabelled.map((element) => `${element.outerHTML} has no label`),
        ...ids.filter((id, index) => ids.indexOf(id) !== index).map((id) => `the id ${id} is used twice`),
      ];
    },
  };
})()
