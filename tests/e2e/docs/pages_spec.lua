-- Checks the pages as text: their links, and that each block is of a kind that something tests.
local pages = require("support.docs.pages")
local uv = require("luv")

-- The languages of blocks, and what runs them. The others show what Perigee prints.
local RUNNERS = {
  sh = "tests/e2e/docs/commands_spec.lua",
  lua = "tests/e2e/docs/scripts_spec.lua",
  yaml = "tests/e2e/docs/configuration_spec.lua",
  python = "tests/real/test_docs.py",
  jsonl = "tests/real/test_docs.py",
}
local OUTPUT = { json = true, text = true }

-- As GitHub makes them.
local function anchors_of(page)
  local anchors = {}
  for heading in ("\n" .. page.prose):gmatch("\n#+ ([^\n]+)") do
    local base = heading:lower():gsub("[^%w _-]", ""):gsub(" ", "-")
    local anchor, repeats = base, 0
    while anchors[anchor] do
      repeats = repeats + 1
      anchor = base .. "-" .. repeats
    end
    anchors[anchor] = true
  end
  return anchors
end

-- Those within the repository: each with `text`, `anchor`, and the `path` that it leads to, if any.
local function links_of(page)
  local links = {}
  for text in page.prose:gsub("`[^`\n]*`", "code"):gmatch("%]%(([^)]*)%)") do
    local file, anchor = text:match("^([^#]*)#?(.*)")
    if not file:find("^https://") then
      local path = file == "" and page.path or page.path:match("^(.-)[^/]*$") .. file
      links[#links + 1] = { text = text, anchor = anchor, path = uv.fs_realpath(path) }
    end
  end
  return links
end

describe("the docs", function()
  it("have only blocks that are run, or that show output", function()
    for _, block in ipairs(pages.blocks()) do
      local runner = RUNNERS[block.language]
      assert.truthy(OUTPUT[block.language] or runner and uv.fs_stat(runner), block.place)
    end
  end)

  it("have links that lead to a file, and to a heading in it", function()
    local anchors, broken, count = {}, {}, 0
    for _, page in ipairs(pages.all) do
      anchors[uv.fs_realpath(page.path)] = anchors_of(page)
    end
    for _, page in ipairs(pages.all) do
      for _, link in ipairs(links_of(page)) do
        local leads = link.path and (link.anchor == "" or (anchors[link.path] or {})[link.anchor])
        broken[#broken + 1] = not leads and page.path .. ": " .. link.text or nil
        count = count + 1
      end
    end
    assert.same({}, broken)
    assert.is_true(count > #pages.all)
  end)

  it("are each listed in the README", function()
    local readme, unlisted = pages.read("README.md"), {}
    for _, path in ipairs(pages.files("docs", "%.md$")) do
      local is_listed = readme:find("| %[[^%]]+%]%(" .. path:gsub("%p", "%%%0") .. "%) |")
      unlisted[#unlisted + 1] = not is_listed and path or nil
    end
    assert.same({}, unlisted)
  end)

  it("have tables whose rows fit their headings", function()
    local misfits = {}
    for _, page in ipairs(pages.all) do
      local columns
      for line in page.prose:gmatch("([^\n]*)\n") do
        local cells = select(2, line:gsub("\\|", ""):gsub("|", ""))
        columns = line ~= "" and (columns or line:find("^|") and cells) or nil
        misfits[#misfits + 1] = columns and cells ~= columns and page.path .. ": " .. line or nil
      end
    end
    assert.same({}, misfits)
  end)
end)
