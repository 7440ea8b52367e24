-- All that this replica knows, as changes, for one that has missed some. It is made piece by piece,
-- so that it holds up neither this thread nor a worker.
local replica = require("perigee.core.replica")

local M = {}

local PIECE_BYTES = 256 * 1024
local PIECE_STEPS = 1000
local HASH_BYTES = 4

-- Each prompt in the backend's cache that is not the start of another: the oldest first.
---@param url string
---@param handle perigee.core.Backend
local function list_prompts(url, handle)
  local parts, by_end, leads_on = replica.holdings(handle), {}, {}
  for _, part in ipairs(parts) do
    by_end[part.blocks:sub(-HASH_BYTES) .. part.start + #part.blocks / HASH_BYTES] = part
    leads_on[part.before .. part.start] = true
  end
  coroutine.yield("")
  for _, last in ipairs(parts) do
    if not leads_on[last.blocks:sub(-HASH_BYTES) .. last.start + #last.blocks / HASH_BYTES] then
      local path, part = { last.blocks }, last
      while part and part.start > 0 do
        part = by_end[part.before .. part.start]
        table.insert(path, 1, part and part.blocks or "")
      end
      coroutine.yield(part and replica.placement(url, table.concat(path), last.block_tokens) or "")
    end
  end
end

-- Only one can be under way.
---@param backends table<string, perigee.core.Backend> not to be changed meanwhile
---@param with_stores boolean buckets and pins too, and not only prefixes
---@return fun(): string, boolean next_piece also tells whether more will follow
function M.begin(backends, with_stores)
  replica.rewind()
  local step = coroutine.wrap(function()
    if with_stores then
      for changes in replica.next_stored do
        coroutine.yield(changes)
      end
    end
    for url, handle in pairs(backends) do
      list_prompts(url, handle)
    end
  end)
  return function()
    local piece, size = {}, 0
    while size < PIECE_BYTES and #piece < PIECE_STEPS do
      local changes = step()
      if not changes then
        return table.concat(piece), false
      end
      piece[#piece + 1], size = changes, size + #changes
    end
    return table.concat(piece), true
  end
end

return M
