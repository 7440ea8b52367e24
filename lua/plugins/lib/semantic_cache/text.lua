-- Hook: the text that is embedded, and that `accept` compares. nil leaves only the exact tier.

---@param _req perigee.Request
---@param question string the last message, which is the user's
---@return string?
return function(_req, question)
  return question
end
