-- Checks the options for TLS, keys and CORS against each other.
local url = require("perigee.util.url")

local M = {}

local CREDENTIAL_HEADERS = { authorization = true, ["x-api-key"] = true, ["api-key"] = true }
local DEFAULT_PORTS = { http = ":80", https = ":443" }

-- As a browser spells it. Any scheme will do, since apps and extensions have their own.
---@param written string
---@return string?
local function origin_of(written)
  local scheme, authority = written:lower():match("^(%a[%w+.-]*)://([^/]+)/?$")
  if not scheme or not url.parse("http://" .. authority) then
    return written == "*" and written or nil
  end
  return scheme .. "://" .. authority:gsub((DEFAULT_PORTS[scheme] or "") .. "$", "")
end

---@param settings perigee.Settings
---@param given table<string, perigee.Given>
---@return string? cause
function M.fill(settings, given)
  -- Elsewhere an empty value is the default. Here an unset shell variable would open the port.
  for _, key in ipairs({ "api_key", "api_key_file", "key_file", "tls_cert_file" }) do
    if given[key] and not settings[key] then
      return given[key].origin .. ": must not be empty; to do without, leave it out"
    end
  end
  if settings.tls_key_file and not settings.tls_cert_file then
    return given.tls_key_file.origin .. ": needs --tls-cert-file"
  end
  settings.needs_key = (settings.api_key or settings.api_key_file or settings.key_file) ~= nil
  if settings.needs_key and CREDENTIAL_HEADERS[(settings.session_key or ""):lower()] then
    local cause = ": with API keys, that header is removed; a policy can use req.caller"
    return given.session_key.origin .. cause
  end
  for i, written in ipairs(settings.cors_origins or {}) do
    local origin = origin_of(written)
    if not origin then
      local template = "%s: expected * or origins such as https://app.example.com, not %s"
      return template:format(given.cors_origins.origin, url.quote(written))
    end
    settings.cors_origins[i] = origin
  end
end

return M
