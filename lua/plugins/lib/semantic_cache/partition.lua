-- Hook: who shares answers. Both tiers match only requests for which this gives the same string.
-- The model and the rest of the body are compared whatever it gives.

---@param req perigee.Request
---@return string
return function(req)
  return req.caller
end
