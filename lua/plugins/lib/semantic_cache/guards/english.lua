-- What the guards know of English. A word that is not here must be in both questions.
local M = {}

---@param words string
---@return table<string, true>
local function set(words)
  local members = {}
  for word in words:gmatch("%S+") do
    members[word] = true
  end
  return members
end

-- Maps each member of a group to the first. A group ends with ";", and its members with ",".
---@param text string
---@return table<string, string>
local function groups(text)
  local heads = {}
  for group in text:gmatch("[^;]+") do
    local head
    for member in group:gmatch("[^,%s][^,]*") do
      member = member:gsub("%s+", " ")
      head = head or member
      heads[member] = head
    end
  end
  return heads
end

-- Courtesies, dropped from a sentence's start and end. Elsewhere they may be the topic.
M.OPENINGS = groups([[please, kindly, hi, hello, hey, hi there, thanks, thank you, can you,
  thanks in advance, could you, would you, tell me, show me, give me, let me know, do you know,
  i want to know, i would like to know, i need to know, i wonder, i was wondering, i am wondering,
  i am curious, help me, help me understand, quick question, explain, explain to me, describe,
  define, provide, can someone, can anyone, does anyone know, i would like, can i have, so, ok]])
M.CLOSINGS = groups("please, thanks, thank you, exactly")

-- Replaced before anything else, the longest first. "+" joins the words of a replacement.
M.PHRASES = groups([[
  how+to, how do i, how can i, how do you, how can you, how does one, how can one, how would i,
    how should i, how do we, how can we, how would you, how i can, how might i, how could i,
    what is the way to, what is the best way to, what is a good way to, best way to,
    what are the steps to, what are the steps for, the steps to, steps to, how do i go about,
    what is the process for, what is the procedure for, what is the method for, what is a way to,
    what is the right way to, what is the proper way to, what is the correct way to,
    what is the process of, what are some ways to, what are ways to, what can i do to;
  can+i, is it possible to, is there a way to, am i able to, am i allowed to,
    is it possible for me to;
  must, have to, has to, need to, needs to;
  write, write me; capital, capital city; is, exactly is; when, what year, in what year, which year,
    in which year; how+tall, what is the height of; how+old, what is the age of;
  mean+of, meant by; causes, is the cause of, are the causes of;
  a_few, a few; a_little, a little; used_to, used to;
  can+not, cannot; not, no; which, which one; why, how come, for what reason, what is the reason,
    what is the reason that, what is the reason why;
  how+many, what is the number of; and, as well as; to, in order to;
  differ, difference, differences, different, differs;
  vs, versus; usa, united states, the us, u s; uk, united kingdom;
  setup, set up; login, log in, sign in, log into, sign into; logout, log out, sign out;
  remove, get rid of; enable, turn on, switch on;
  disable, turn off, switch off;
  percent, per cent; email, e mail; wifi, wi fi; now, right now, at the moment;
]])
M.LONGEST_PHRASE = 7

M.CONTRACTIONS = {
  ["can't"] = "can not",
  ["won't"] = "will not",
  ["shan't"] = "shall not",
  cant = "can not",
  dont = "do not",
  doesnt = "does not",
  didnt = "did not",
  isnt = "is not",
  wont = "will not",
  whats = "what is",
  im = "i am",
  ["let's"] = "let us",
}
M.ENDINGS = {
  ["n't"] = "not",
  ["'re"] = "are",
  ["'ve"] = "have",
  ["'ll"] = "will",
  ["'m"] = "am",
  ["'d"] = "would",
}
-- After these, "'s" is "is".
M.SUBJECTS = set("what who where when why how it that there here he she")

M.FILLERS = set([[a an the some any be been being am is are was were do does did has have had will
  what which that there it its this really actually exactly basically whether and]])
M.ARTICLES = set("a an the")
-- A small word is the topic before one of these, as in "the with statement", or after one of those.
M.AFTER_TOPIC = set("loop loops statement statements keyword operator clause block gate")
M.BEFORE_LETTER = set("vitamin hepatitis type plan class grade group series influenza option part")
-- These add nothing to a question that lacks them, but one cannot stand in for another.
M.LIGHT_WORDS = set("located situated called usually generally properly currently approximately")
-- Like adverbs, these may be anywhere: "is it safe to swim", "is swimming safe".
M.VERDICTS = set("safe dangerous healthy legal illegal normal okay necessary")

M.NEGATIONS = set("not never none nobody nothing nowhere neither nor without except non")
M.NEGATING_PREFIXES = { "un", "dis", "in", "im", "il", "ir", "non", "de", "anti", "mis", "a" }
M.QUESTIONS = groups("how; why; when; where; who; whom; whose;")
M.PRESENT = set("am is are do does has have")
M.PAST = set("was were did had")
M.IRREGULAR_PAST = groups([[write, wrote, written; win, won; build, built; make, made; fall, fell;
  begin, began, begun; go, went, gone; take, took, taken; come, came; become, became; sink, sank;
  buy, bought; sell, sold; pay, paid; lose, lost; forget, forgot, forgotten; break, broke, broken;
  sing, sang, sung; eat, ate, eaten; give, gave, given; send, sent; get, got; choose, chose;]])

-- A preposition, by the relation that it gives to the next word.
M.RELATIONS = groups([[in, on, at, within, inside; with, using, via; to, into, onto; from; by; for;
  of; about, regarding; as; than; between; 's;]])
M.LIKE_RELATIONS = set("in/of for/of in/with about/of")
-- "A recipe for soup" is "a soup recipe".
M.COMPOUND_RELATIONS = set("of for in")

-- A request about the text itself, in which even an article counts.
M.ABOUT_TEXT = set([[translate translation proofread grammar grammatical grammatically spell
  spelling spelled punctuate punctuation rewrite rephrase paraphrase repeat sentence phrase
  letters anagram rhyme rhymes uppercase lowercase capitalize say synonym synonyms antonym antonyms
  plural singular pronounce pronunciation pronounced word tense conjugate etymology]])

M.SYNONYMS = groups([[
  i, me, my, myself; you, your, yours, yourself; we, us, our; he, him, his; she, her;
  they, them, their; can, could; should, ought; buy, purchase; start, begin; fix, repair, mend;
  big, large; biggest, largest; bigger, larger; quick, fast, quickly; quickest, fastest;
  quicker, faster; remove, delete, erase; make, create; choose, pick, select; check, verify;
  film, movie; child, kid, children, kids; car, automobile; photo, picture, photograph;
  doctor, physician; sick, ill; benefit, advantage; drawback, disadvantage, downside;
  mean, meaning, definition; calculate, compute; change, modify, alter; end, finish;
  main, primary, chief, principal; recommend, suggest; happen, occur; need, require; get, obtain;
  usually, typically, normally, commonly; approximately, roughly; current, currently;
  often, frequently; reduce, decrease, lower; prevent, avoid; price, cost; tallest, highest;
  tip, advice; phone, smartphone; tv, television; bike, bicycle; fridge, refrigerator;
  app, application; info, information; math, maths, mathematics; folder, directory;
  repo, repository;
  short, brief, briefly; easy, simple; hard, difficult; cheap, inexpensive; person, people;
  color, colour; flavor, flavour; center, centre; gray, grey; favorite, favourite;
  summarize, summarise, summary; organize, organise; analyze, analyse; license, licence;
  km, kilometer, kilometre; meter, metre; cm, centimeter, centimetre; mm, millimeter, millimetre;
  kg, kilogram, kilo; lb, lbs; oz, ounce; liter, litre; ml, milliliter, millilitre; mg, milligram;
  foot, feet, ft; hour, hr; tbsp, tablespoon; tsp, teaspoon;
]])

M.NUMBERS = {}
for value, word in ipairs({
  "one",
  "two",
  "three",
  "four",
  "five",
  "six",
  "seven",
  "eight",
  "nine",
  "ten",
  "eleven",
  "twelve",
  "thirteen",
  "fourteen",
  "fifteen",
  "sixteen",
  "seventeen",
  "eighteen",
  "nineteen",
  "twenty",
}) do
  M.NUMBERS[word] = value
end
for i, word in ipairs({ "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety" }) do
  M.NUMBERS[word] = 20 + 10 * i
end
M.NUMBERS.zero = 0
M.ORDINALS = groups([[1st, first; 2nd, second; 3rd, third; 4th, fourth; 5th, fifth; 6th, sixth;
  7th, seventh; 8th, eighth; 9th, ninth; 10th, tenth;]])
M.AMOUNTS = set([[hundred thousand million billion trillion dozen half quarter twice double triple
  times divided squared cubed percent]])
M.OPERATORS = { plus = "+", minus = "-" }
M.SYMBOL_WORDS = { ["%"] = "percent", ["&"] = "and" }

return M
