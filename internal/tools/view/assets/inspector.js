
// All that is known of one allocation, with its whole stack.

const PACKAGES_FOLDER = /^.*[\\/](site|dist)-packages(?=[\\/])/; // which every line of a library would repeat

function allocTitle(model, alloc) {
  return `${alloc === model.refused ? "Refused allocation" : "Allocation"} ${model.allocName(alloc)}`;
}

function allocFacts(model, state, alloc) {
  const { size, label, stream, born, died } = model.allocs, text = model.texts[label[alloc]];
  const facts = [
    ...(text ? [["label", text]] : []),
    ["size", `${formatSize(size[alloc])} (${formatCount(size[alloc])} bytes)`],
    ["stream", model.streams[stream[alloc]] || "(unnamed)"],
  ];
  if (alloc === model.refused) return [...facts, ["refused", `after event ${formatCount(model.end)}`]];
  facts.push(["lives", `from event ${formatCount(born[alloc])} to ${died[alloc] === NEVER ? "the page's end" : formatCount(died[alloc])}`]);
  const spills = model.spillsOf(alloc, state.t), page = state.page[alloc];
  if (spills.length) facts.push(["spills so far", `${formatCount(spills.length)}, the last at event ${formatCount(spills.at(-1))}`]);
  if (state.t < born[alloc] || state.t >= died[alloc]) facts.push(["now", state.t < born[alloc] ? "not made yet" : "freed"]);
  else if (page === HOST) facts.push(["now", "in host memory"]);
  else if (page) facts.push(pageFact(model, state, page), ["offset", formatCount(state.offset[alloc])]);
  return facts;
}

function pageFact(model, state, page) {
  const size = model.pages.size[page];
  return [`page ${model.pageName(page)}`, `${formatSize(size)}, ${formatShare(state.used[page], size)} in use`];
}

function showInspector(model, state, alloc) {
  byId("inspector").hidden = !alloc;
  if (!alloc) return;
  byId("inspector-title").textContent = allocTitle(model, alloc);
  byId("facts").replaceChildren(...allocFacts(model, state, alloc).flatMap(([name, value]) => [element("dt", "", name), element("dd", "", value)]));
  const host = byId("stack"), { stacks } = model, stack = model.allocs.stack[alloc];
  if (host.dataset.stack === String(stack)) return; // so that it stays where it was scrolled to
  host.dataset.stack = stack;
  if (!stack) {
    host.replaceChildren(element("p", "advice", stacks.count ? "This allocation has no call stack. " : "", ...withCode(stacks.advice)));
    return;
  }
  const frames = stacks.framesOf(stack), list = element("ol");
  for (const frame of frames) {
    const place = element("span", "", stacks.place(frame).replace(PACKAGES_FOLDER, "…"));
    place.title = stacks.place(frame);
    list.append(element("li", stacks.style(frame), element("strong", "", stacks.frames[frame].function), " ", place));
  }
  host.replaceChildren(element("p", "hint", "Call stack, innermost first"), list);
  const site = list.children[frames.indexOf(stacks.site(stack))];
  site?.classList.add("site");
  host.scrollTop = site ? site.offsetTop - host.clientHeight / 2 : 0;
}
