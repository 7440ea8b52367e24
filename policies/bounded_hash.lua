-- KubeAI's consistent hashing with bounded loads: from the place on a ring that the start of the
-- first user message hashes to, the first backend that is not far above the mean load.
local perigee = require("perigee")

-- Each message and part is looked up from the start of its list.
local MAX_LOOKUPS = 16
local OTHER_DIALECTS = { "inputs", "text_input", "text" }

-- Decodes no more than it needs, however large the body is.
---@param req perigee.Request
---@param length integer
---@return string
local function prefix_of(req, length)
  local list = req.path == "/v1/responses" and "input" or "messages"
  for i = 1, MAX_LOOKUPS do
    local role = req:get({ list, i, "role" })
    if role == "user" then
      local text = req:get_start({ list, i, "content" }, length)
      for part = 1, MAX_LOOKUPS do
        text = text or req:get_start({ list, i, "content", part, "text" }, length)
      end
      return text or ""
    elseif not role then
      break
    end
  end
  local text = req:get_start("prompt", length) or req:get_start({ "prompt", 1 }, length)
  text = text or list == "input" and req:get_start(list, length) or nil
  for _, name in ipairs(OTHER_DIALECTS) do
    text = text or req:get_start(name, length)
  end
  return text or ""
end

---@type perigee.Script
return {
  options = {
    load_factor = { default = 1.25, min = 1, help = "the most load, over the mean" },
    replication = { default = 256, type = "integer", min = 1, max = 1024, help = "ring points" },
    prefix_length = { default = 100, type = "integer", min = 0, help = "characters in the key" },
  },

  route = function(req, backends, opts)
    local total = 0
    for _, backend in ipairs(backends) do
      total = total + backend.inflight
    end
    local bound = opts.load_factor * (total + 1) / #backends
    req:note("bound", bound)

    local ring = perigee.ring(backends, { points = opts.replication, hash = "xxh64" })
    -- Some backend is at or below the mean, so the walk ends in a choice.
    for backend in ring:walk(req.model .. prefix_of(req, opts.prefix_length)) do
      req:note("inflight", backend.inflight, backend)
      if backend.inflight <= bound then
        return backend
      end
    end
  end,
}
