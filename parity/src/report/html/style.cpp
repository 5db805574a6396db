#include "report/html/parts.hpp"

namespace lockstep::parity::html {

// Blue and orange for the sides, and a ramp of lightness for the map, stay apart for colour-blind readers.
const std::string_view style_sheet = R"css(
:root {
  color-scheme: light dark;
  --page: #f6f7f9; --card: #fff; --ink: #1b2230; --muted: #616b7c; --rule: #e1e5eb; --well: #f6f7f9;
  --left: #2563c9; --right: #c96a00; --bad: #c22a3a; --good: #17784a; --doubt: #946200; --named: #fff1c2;
  --m1: #d9eee1; --m2: #a9cdee; --m3: #fbd3b4; --m4: #f59e7b; --m5: #df5a52; --m6: #9c1f3d;
  --mono: ui-monospace, "SF Mono", Menlo, Consolas, "DejaVu Sans Mono", monospace;
}
@media (prefers-color-scheme: dark) {
  :root {
    --page: #11151c; --card: #191f29; --ink: #e4e8ef; --muted: #98a2b3; --rule: #2b3442; --well: #12171f;
    --left: #6ea8ff; --right: #ffad4d; --bad: #ff7482; --good: #56cf92; --doubt: #e8bd52; --named: #3d3517;
    --m1: #1f3d31; --m2: #2b5a8a; --m3: #6b3f38; --m4: #a34d45; --m5: #e0645c; --m6: #ffb0a0;
  }
}
* { box-sizing: border-box; margin: 0; }
body {
  max-width: 1160px; margin: auto; padding: 32px 24px 64px; background: var(--page); color: var(--ink);
  font: 15px/1.45 system-ui, -apple-system, "Segoe UI", Roboto, "Helvetica Neue", Arial, sans-serif;
  overflow-wrap: anywhere; print-color-adjust: exact;
}
code, pre { font: 12.5px/1.55 var(--mono); }
small, .muted { color: var(--muted); font-size: 13px; font-weight: 400; }
.card { background: var(--card); border: 1px solid var(--rule); border-radius: 10px; padding: 14px 18px; }
.left { color: var(--left); }
.right { color: var(--right); }
.key { flex: none; width: 74px; font-size: 13px; font-weight: 600; }
.key::before {
  content: ""; display: inline-block; width: 16px; margin-right: 7px; vertical-align: middle; border-top: 3px solid;
}
.key.right::before { border-top-style: dashed; }

header { display: flex; flex-wrap: wrap; gap: 16px 32px; align-items: center; --verdict: var(--good); }
header.diverged { --verdict: var(--bad); }
header > :first-child { flex: 1 1 480px; padding-left: 18px; border-left: 5px solid var(--verdict); }
.scenario { color: var(--muted); font-weight: 600; }
h1 { margin: 2px 0 4px; font-size: 24px; line-height: 1.25; font-weight: 400; }
h1 b { color: var(--verdict); text-transform: capitalize; }
.sides { max-width: 460px; }
.sides div { display: flex; align-items: baseline; padding: 2px 0; }
.sides small { margin-left: auto; padding-left: 24px; white-space: nowrap; }
.notes { margin-top: 20px; padding-left: 23px; }
section { margin-top: 30px; }
h2 { margin-bottom: 10px; font-size: 17px; }
h2 small { margin-left: 10px; }
h3 { display: flex; flex-wrap: wrap; gap: 4px 8px; align-items: baseline; font-size: 15.5px; }
details { margin-top: 12px; }
summary { color: var(--muted); cursor: pointer; }
details[open] summary { margin-bottom: 10px; }

article { margin-top: 10px; break-inside: avoid; }
section:has(.cause) { counter-reset: cause; }
.cause h3 span { margin-right: auto; }
.cause h3 span::before { counter-increment: cause; content: counter(cause) ". "; color: var(--bad); }
.finding h3 span { color: var(--doubt); }
.tag { padding: 0 9px; border: 1px solid var(--rule); border-radius: 12px; font-size: 12px; }
.tag.good { color: var(--good); border-color: currentcolor; }
.tag.doubt { color: var(--doubt); border-color: currentcolor; }
.advice { margin-top: 2px; }
.pair { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(380px, 100%), 1fr)); gap: 10px 16px; }
.pair p { display: flex; align-items: baseline; margin-top: 8px; }
.value { font-size: 14px; font-weight: 700; }
.also { margin-top: 8px; }
.source { margin-top: 6px; overflow: hidden; background: var(--well); border: 1px solid var(--rule); border-radius: 6px; }
.source > code { display: block; padding: 3px 10px; color: var(--muted); font-size: 12px; }
pre { padding: 3px 0; border-top: 1px solid var(--rule); font-size: 12px; }
pre span { display: block; overflow: hidden; padding: 0 10px 0 46px; text-indent: -46px; text-overflow: ellipsis; color: var(--muted); }
pre .named { background: var(--named); color: var(--ink); white-space: pre-wrap; }
pre .removed, pre .added { color: var(--ink); white-space: pre-wrap; }
pre .removed { background: color-mix(in srgb, var(--bad) 14%, transparent); }
pre .added { background: color-mix(in srgb, var(--good) 16%, transparent); }
pre i { display: inline-block; width: 46px; padding-right: 12px; text-align: right; text-indent: 0; font-style: normal; color: var(--muted); user-select: none; }

.charts { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(440px, 100%), 1fr)); gap: 12px; }
.charts.small { grid-template-columns: repeat(auto-fill, minmax(min(320px, 100%), 1fr)); }
figure.card { display: flex; flex-direction: column; padding: 12px 14px 8px; break-inside: avoid; }
figcaption { display: flex; flex-wrap: wrap; justify-content: end; gap: 0 10px; align-items: baseline; }
figcaption code { margin-right: auto; font-weight: 700; }
.small figcaption code { font-size: 11.5px; }
figcaption b, figcaption small { flex: none; font-size: 12.5px; }
svg { display: block; width: 100%; margin-top: auto; overflow: visible; }
svg text { fill: var(--muted); font-size: 10.5px; text-anchor: middle; }
svg .y { text-anchor: end; }
svg path { fill: none; stroke: currentcolor; stroke-linejoin: round; stroke-linecap: round; }
svg circle { fill: currentcolor; }
svg .left, svg .right { stroke-width: 2.2; }
svg .right path { stroke-dasharray: 5 3.5; stroke-linecap: butt; }
.dense .right path { stroke-dasharray: none; stroke-width: 1.1; }
svg .cross { stroke-dasharray: none !important; stroke-width: 2 !important; }
svg .grid { stroke: var(--rule); }
svg .first { stroke: var(--bad); stroke-dasharray: 1 4; stroke-width: 1.5; }

.legend { display: flex; flex-wrap: wrap; gap: 2px 16px; margin-bottom: 8px; color: var(--muted); font-size: 13px; }
.legend i { display: inline-block; width: 12px; height: 12px; margin-right: 6px; vertical-align: -1px; border-radius: 3px; }
.map { display: grid; grid-template-columns: fit-content(35%) 1fr; gap: 1px 0; max-height: 760px; overflow: auto; padding: 0 26px 14px 14px; }
.row { display: contents; }
.row code { overflow: hidden; padding-right: 12px; font-size: 11.5px; line-height: 15px; white-space: nowrap; text-overflow: ellipsis; color: var(--muted); }
.row:hover code { color: var(--ink); }
.row.blamed code { color: var(--bad); font-weight: 700; }
.row div { display: flex; min-width: 0; }
.row i { flex: 1; }
.cells .row div { gap: 1px; }
.row.axis > * { position: sticky; top: 0; height: 30px; background: var(--card); line-height: 32px; }
.axis span { position: absolute; transform: translateX(-50%); white-space: nowrap; color: var(--muted); font-size: 11.5px; }
.later { opacity: 0.35; }
.m0 { background: repeating-linear-gradient(135deg, var(--rule) 0 2px, transparent 2px 5px); }
.m1 { background: var(--m1); }
.m2 { background: var(--m2); }
.m3 { background: var(--m3); }
.m4 { background: var(--m4); }
.m5 { background: var(--m5); }
.m6 { background: var(--m6); }

.table { overflow-x: auto; padding: 6px 18px; }
table { width: 100%; border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums; overflow-wrap: normal; }
th, td { padding: 6px 24px 6px 0; text-align: left; }
th { color: var(--muted); font-size: 13px; font-weight: 400; }
td { border-top: 1px solid var(--rule); }
td:first-child { font: 12.5px var(--mono); }
.number { text-align: right; }
@media print { .map { max-height: none; } }
)css";

}  // namespace lockstep::parity::html
