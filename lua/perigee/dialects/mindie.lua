-- MindIE's own API: TGI's answers, with `stream` in the body, and a route that takes token ids.
local admission = require("perigee.dialects.admission")
local dialects = require("perigee.dialects.dialect")
local tgi = require("perigee.dialects.tgi")

local M = dialects.variant(tgi, {
  name = "mindie",
  inputs = { "inputs", "input_id" },
  admit = admission.by_default,
})

---@type perigee.DialectRoutes
M.routes = { ["/infer"] = { POST = M }, ["/infer_token"] = { POST = M } }

return M
