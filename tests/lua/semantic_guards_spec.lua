-- The semantic cache's default guards, loaded as a script loads them.
local modules = require("perigee.scripts.modules")
local testing = require("perigee.testing")

local source = 'return require("semantic_cache.guards")'
local refusal = assert(modules.compile(testing.bare_version(), "spec.lua", source, false))().refusal

describe("the semantic cache's guards", function()
  for _, case in ipairs({
    { "numbers", "What is 12 times 13?", "What is 12 times 14?" },
    { "numbers", "Name twenty-five birds", "Name twenty-six birds" },
    { "numbers", "Is 5 mg too much?", "Is 5 g too much?" },
    { "numbers", "What is 1,500 halved?", "What is 1.500 halved?" },
    { "numbers", "What is 7 + 2?", "What is 7 * 2?" },
    { "symbols", "Is -4 even?", "Is 4 even?" },
    { "symbols", "Should I learn C?", "Should I learn C++?" },
    { "negation", "Why is it working?", "Why isn’t it working?" },
    { "negation", "How do I lock my phone?", "How do I unlock my phone?" },
    { "order", "Flights from Oslo to Rome", "Flights from Rome to Oslo" },
    { "order", "convert miles to feet", "convert feet to miles" },
    { "order", "How is milk chocolate made?", "How is chocolate milk made?" },
    { "order", "Do cats chase dogs?", "Do dogs chase cats?" },
    { "order", "Heat slowly and cool quickly", "Heat quickly and cool slowly" },
    { "order", "Is it safe for a dog to eat?", "Is it safe to eat a dog?" },
    { "relation", "How do I run Docker?", "How do I run in Docker?" },
    { "wording", "What is a for loop?", "What is a do loop?" },
    { "wording", "Give me a fact about owls", "Give me facts about owls" },
    { "relation", "Trains to Oslo", "Trains from Oslo" },
    { "names", "How big is Austria?", "How big is Australia?" },
    { "names", "Tell me about Turkey", "Tell me about turkey" },
    { "names", "Foods with vitamin A", "Foods with vitamin" },
    { "question", "When did Rome fall?", "Why did Rome fall?" },
    { "wording", "How do I raise the limit?", "How do I lower the limit?" },
    { "wording", "A recipe for pancakes", "A recipe for vegan pancakes" },
    { "wording", "Hello", "Thanks" },
    { "tense", "Who is the king of Spain?", "Who was the king of Spain?" },
    { "quotation", 'Translate "a cat"', 'Translate "the cat"' },
    { "script", "What does 猫 mean?", "What does 犬 mean?" },
    { "script", "What does 👍 mean?", "What does 👎 mean?" },
    { "length", ("word "):rep(2000), ("word "):rep(2000) .. "?" },
  }) do
    it(("refuse for %s: %s"):format(case[1], case[3]:sub(1, 40)), function()
      assert.equal(case[1], refusal(case[2], case[3]))
      assert.equal(case[1], refusal(case[3], case[2]))
    end)
  end

  for _, case in ipairs({
    { "What is the capital of France?", "what’s the capital of france" },
    { "What is the capital of France?", "Please tell me France's capital." },
    { "What is the capital of France?", "What is the capital city of France?" },
    { "How do I sort a list in Python?", "In Python, how can I sort lists?" },
    { "Name twenty-five big birds", "Name 25 large birds" },
    { "What is 15% of 1,000?", "What is 15 percent of 1000?" },
    { "Why doesn't my car start?", "Why doesnt my car start" },
  }) do
    it("pass: " .. case[2], function()
      assert.is_nil(refusal(case[1], case[2]))
      assert.is_nil(refusal(case[2], case[1]))
    end)
  end

  it("judge any bytes, and alike in both directions", function()
    local pieces = {}
    for piece in
      ([[to from of in a the not cat dog Oslo 's n't ' " - . , 1 twenty how i _ % + é
      please is was city]]):gmatch("%S+")
    do
      pieces[#pieces + 1] = piece
    end
    for _, piece in ipairs({ "\0", "\255", "\n", "" }) do
      pieces[#pieces + 1] = piece
    end
    math.randomseed(1)
    for _ = 1, 5000 do
      local words, separator = {}, math.random(4) == 1 and "" or " "
      for i = 1, math.random(7) do
        words[i] = pieces[math.random(#pieces)]
      end
      local a = table.concat(words, separator)
      table.insert(words, math.random(#words), (table.remove(words)))
      local b = table.concat(words, separator)
      assert.equal(refusal(a, b) == nil, refusal(b, a) == nil, ("%q and %q"):format(a, b))
    end
  end)
end)
