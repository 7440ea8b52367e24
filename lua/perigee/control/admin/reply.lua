-- The admin port's answers. A browser may neither keep them nor guess at their type.
local answer = require("perigee.exchange.answer")
local json = require("perigee.core.json")

local M = {}

-- The page loads its own files and calls the admin API, and nothing else. Trusted Types make the
-- browser refuse any string that a script would have it parse as markup.
local CONTENT_SECURITY_POLICY = table.concat({
  "default-src 'none'",
  "script-src 'self'",
  "style-src 'self'",
  "img-src 'self'",
  "connect-src 'self'",
  "base-uri 'none'",
  "form-action 'none'",
  "frame-ancestors 'none'",
  "require-trusted-types-for 'script'",
  "trusted-types 'none'",
}, "; ")

---@param s perigee.State
---@param content_type string
---@param body string
function M.send(s, content_type, body)
  answer.send(s, 200, body, {
    ["content-type"] = content_type,
    ["content-security-policy"] = CONTENT_SECURITY_POLICY,
    ["x-content-type-options"] = "nosniff",
    ["cross-origin-resource-policy"] = "same-origin",
    ["cache-control"] = "no-store",
  })
end

---@param s perigee.State
---@param value table
function M.json(s, value)
  M.send(s, "application/json", json.encode(value))
end

return M
