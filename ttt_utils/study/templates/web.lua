-- What only report.html needs: drawn formulas, tables that fold on a phone, and links from the summary.
local PHONE_CHARACTERS = 46
local formulas = 0

function Math(formula)
  formulas = formulas + 1
  return pandoc.Image(formula.text, "formula-" .. formulas .. ".svg", "", { class = formula.mathtype })
end

local function longest_word(cell)
  local longest = 0
  for word in pandoc.utils.stringify(cell.contents):gmatch("[^ ]+") do
    longest = math.max(longest, utf8.len(word))
  end
  return longest
end

-- Each cell carries its column's name, which a table that is too wide shows in place of its head.
function Table(tabulated)
  local width, heads = 0, tabulated.head.rows[1]
  for column, head in ipairs(heads and heads.cells or {}) do
    local widest = longest_word(head)
    for _, body in ipairs(tabulated.bodies) do
      for _, row in ipairs(body.body) do
        row.cells[column].attributes["data-label"] = pandoc.utils.stringify(head.contents)
        widest = math.max(widest, longest_word(row.cells[column]))
      end
    end
    width = width + widest + 2
  end
  tabulated.classes = width > PHONE_CHARACTERS and { "wide" } or {}
  return pandoc.Div(tabulated, { class = "table" })
end

function Pandoc(document)
  local chapters = document.blocks:filter(function(block) return block.t == "Header" and block.level == 1 end)
  local findings = document.blocks[1].content:find_if(function(block) return block.t == "OrderedList" end).content
  if #chapters == #findings + 1 then -- each notebook has one title, and the closing section follows them
    for number, finding in ipairs(findings) do
      finding:insert(pandoc.Plain(pandoc.Link("Section\u{a0}" .. number, "#" .. chapters[number].identifier)))
    end
  end
  return document
end
