#set page(width: auto, height: auto, margin: (x: 0.5pt, y: 0pt), fill: none)
// Every inline formula reaches equally far below its baseline, so that report.html can set it on the line.
#set text(size: 13pt, top-edge: 1.3em, bottom-edge: -9pt)
#show math.equation.where(block: true): it => pad(y: 4pt, it)
$body$
