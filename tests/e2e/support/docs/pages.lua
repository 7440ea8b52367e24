-- Reads the project's Markdown pages.
local uv = require("luv")

local M = {}

function M.read(path)
  local file = assert(io.open(path, "rb"))
  local text = file:read("*a")
  file:close()
  return text
end

-- The files under `folder` whose names match, without those of builds and hidden folders.
function M.files(folder, pattern, found)
  found = found or {}
  for name, kind in uv.fs_scandir_next, assert(uv.fs_scandir(folder)) do
    local path = folder == "." and name or folder .. "/" .. name
    if kind ~= "directory" then
      found[#found + 1] = name:find(pattern) and path or nil
    elseif not name:find("^%.") and not path:find("^build") then
      M.files(path, pattern, found)
    end
  end
  return found
end

-- A page has its `path`, its fenced `blocks`, and all other text as `prose`.
-- A block has `page`, `language`, `text`, and `place` for messages.
function M.parse(path, text)
  local blocks, prose, number, open = {}, {}, 0, nil
  for line in text:gmatch("[^\n]*\n") do
    number = number + 1
    local indent, fence, language = line:match("^( *)([`~][`~][`~]+)%s*(%S*)")
    if open and fence == open.fence and language == "" then
      open = nil
    elseif open then
      open.text = open.text .. line:gsub("^" .. open.indent, "")
    elseif fence then
      open = { page = path, language = language, text = "", fence = fence, indent = indent }
      open.place = ("%s:%d"):format(path, number)
      blocks[#blocks + 1] = open
    else
      prose[#prose + 1] = line
    end
  end
  assert(not open, open and open.place .. ": the block does not end")
  return { path = path, blocks = blocks, prose = table.concat(prose) }
end

M.all = {}
for i, path in ipairs(M.files(".", "%.md$")) do
  M.all[i] = M.parse(path, M.read(path))
end

function M.blocks(language)
  local found = {}
  for _, page in ipairs(M.all) do
    for _, block in ipairs(page.blocks) do
      found[#found + 1] = (not language or block.language == language) and block or nil
    end
  end
  return found
end

-- The one block of the page that contains `part`.
function M.block(path, part, among)
  local found = {}
  for _, block in ipairs(among or M.blocks()) do
    found[#found + 1] = block.page == path and block.text:find(part, 1, true) and block or nil
  end
  assert(#found == 1, ("%s has %d blocks with %q"):format(path, #found, part))
  return found[1]
end

return M
