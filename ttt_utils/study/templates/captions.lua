-- GitHub's Markdown has no table captions, so a table arrives in a div after the paragraph that describes it.
function Div(div)
  if div.classes:includes("captioned") then
    local caption, tabulated = div.content[1], div.content[2]
    tabulated.caption = { long = { pandoc.Plain(caption.content[1].content) } }
    for _, column in ipairs(tabulated.colspecs) do
      column[2] = nil -- let the content set the widths
    end
    return tabulated
  elseif div.classes:includes("summary") and FORMAT == "typst" then
    return { pandoc.RawBlock("typst", "#summary["), div, pandoc.RawBlock("typst", "]") }
  end
end
