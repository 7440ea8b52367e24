-- The router's own calls to an engine, as opposed to the requests that it relays.
local fetch = require("perigee.core.fetch")

local M = {}

---@class perigee.EngineCall
---@field path string with any query
---@field method? string POST if there is a body, else GET
---@field body? string
---@field content_type? string of the body; JSON by default
---@field timeout number
---@field max_size? integer

-- The backend's own key, or else the fleet's (VLLM_API_KEY).
---@param entry perigee.BackendEntry
---@param settings perigee.Settings
---@return string?
function M.key_for(entry, settings)
  return entry.key or settings.engine_api_key
end

-- Waits.
---@param entry perigee.BackendEntry
---@param settings perigee.Settings
---@param call perigee.EngineCall
---@return perigee.core.FetchResponse? reply whatever its status
---@return string? problem
function M.send(entry, settings, call)
  local key = M.key_for(entry, settings)
  local headers = {}
  headers.authorization = key and "Bearer " .. key
  headers["content-type"] = call.body and (call.content_type or "application/json")
  return fetch.request({
    url = entry.url .. call.path,
    method = call.method,
    headers = headers,
    body = call.body,
    timeout = call.timeout,
    max_size = call.max_size,
    ca_file = settings.backend_ca_file,
    no_proxy = true,
  })
end

return M
