-- A request whose body is not JSON: a form, binary tensors, or none. Scripts read a JSON stand-in
-- for it, and of the body they can change only the model.
local json = require("perigee.core.json")
local tables = require("perigee.util.tables")

local M = {}

---@param host perigee.Host
---@return perigee.Host
local function wrap(host)
  local wrapped, request = tables.copy(host), tables.copy(host.request)
  setmetatable(request, getmetatable(host.request))
  -- A script's leg may have a JSON body of its own.
  for _, name in ipairs({ "get", "get_raw", "get_start", "len" }) do
    request[name] = function(s, place, count)
      host.request.check(s)
      if not s.stand_in then
        return host.request[name](s, place, count)
      end
      local is_model = (type(place) == "table" and place[1] or place) == "model"
      return json[name](is_model and json.encode({ model = s.model }) or s.stand_in, place, count)
    end
  end
  for _, name in ipairs({ "set_raw", "insert_raw" }) do
    request[name] = function(s, ...)
      if s.stand_in then
        error("this request's body is not JSON, so only its model can be changed", 0)
      end
      return host.request[name](s, ...)
    end
  end
  wrapped.request = request
  return wrapped
end

---@type table<perigee.Host, perigee.Host>
local wrappers = {}

---@param s perigee.State
---@param stand_in string a JSON object
---@param put_model fun(s: perigee.State, model: string)
function M.adopt(s, stand_in, put_model)
  wrappers[s.host] = wrappers[s.host] or wrap(s.host)
  s.host, s.stand_in, s.put_model = wrappers[s.host], stand_in, put_model
end

return M
