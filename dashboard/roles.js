// The backends and the load of each role, in a fleet that has roles.
import { arrange, byId, element, setText } from "./dom.js";
import * as format from "./format.js";

const TITLES = { encode: "Encode", prefill: "Prefill", decode: "Decode", both: "Both" };

const items = new Map(
  Object.entries(TITLES).map(([role, title]) => [
    role,
    element("li", { "data-phase": role }, element("b", {}, title), " ", element("span")),
  ]),
);

function itemOf(role, backends) {
  const healthy = backends.filter((backend) => backend.healthy).length;
  const inflight = backends.reduce((sum, backend) => sum + backend.inflight, 0);
  const item = items.get(role);
  const counts = `${format.count(healthy)} of ${format.count(backends.length)} up`;
  setText(item.lastChild, `${counts} · ${format.count(inflight)} in flight`);
  item.lastChild.dataset.tone = healthy === 0 ? "bad" : "";
  return item;
}

export function showRoles(backends) {
  const shown = Object.keys(TITLES)
    .map((role) => [role, backends.filter((backend) => backend.role === role)])
    .filter(([, members]) => members.length > 0)
    .map(([role, members]) => itemOf(role, members));
  byId("roles").hidden = backends.every((backend) => backend.role === "both");
  arrange(byId("roles"), shown);
}
