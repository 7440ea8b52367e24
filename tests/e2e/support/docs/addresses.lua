-- Points the hosts and ports in a block of the docs at a test's own servers.
local M = {}

-- A URL, a host with its port, an IP address, and a flag's or a key's port.
local ADDRESSES = { "%a://%S+", "[%w.-]*%a[%w.-]*:%d%d+", "%d+%.%d+%.%d+%.%d+", "port[ =:]+%d+" }

-- `targets` maps texts to what replaces them. Raises if an address is left, which a test would then
-- call or listen on.
function M.point(text, targets)
  local olds = {}
  for old in pairs(targets) do
    olds[#olds + 1] = old
  end
  table.sort(olds, function(left, right)
    return #left > #right
  end)
  for i, old in ipairs(olds) do
    text = text:gsub(old:gsub("%p", "%%%0"), "\0" .. string.char(128 + i))
  end
  for _, pattern in ipairs(ADDRESSES) do
    local left = text:match(pattern)
    assert(not left, ("%q is not pointed at a test's server"):format(left))
  end
  return (text:gsub("%z(.)", function(mark)
    return targets[olds[mark:byte() - 128]]
  end))
end

return M
