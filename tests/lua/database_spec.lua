local databases = require("perigee.store.database")

local FIRST = { "CREATE TABLE pets (name TEXT PRIMARY KEY, legs INTEGER)" }
local SECOND = { "ALTER TABLE pets ADD COLUMN weight REAL" }

local function schema(...)
  return { application_id = 7, migrations = { ... }, is_durable = true }
end

local function contents_of(path)
  local file = assert(io.open(path, "rb"))
  local bytes = file:read("*a")
  file:close()
  return bytes
end

describe("a database", function()
  local db, other = databases.attach(), databases.attach()
  local path

  before_each(function()
    path = os.tmpname()
    os.remove(path)
    assert.is_nil(db:open(path, schema(FIRST)))
  end)

  after_each(function()
    db:close()
    other:close()
    os.remove(path)
  end)

  it("gives back any bytes, exact integers and NULL", function()
    local rows =
      db:query("SELECT ? AS a, ? AS b, ? AS c, ? AS d, ? AS e", "\0\255'", 2 ^ 53, 0.1, false, "")
    assert.same({ { a = "\0\255'", b = 2 ^ 53, c = 0.1, e = "" }, changes = 0 }, rows)
    assert.same("integer", db:query("SELECT typeof(?) AS kind", 3)[1].kind)
  end)

  it("is in WAL mode, and private", function()
    db:query("INSERT INTO pets VALUES ('cat', 4)")
    local modes = assert(io.popen(("stat -c %%a %s %s-wal"):format(path, path)))
    assert.equal("600\n600\n", modes:read("*a"))
    modes:close()
  end)

  it("makes all of a transaction's changes, or none", function()
    local insert = "INSERT INTO pets VALUES (?, ?)"
    local results =
      db:transact({ { insert, "cat", 4 }, { insert, "hen", 2 }, { "SELECT * FROM pets" } })
    assert.same({ 1, 0 }, { results[2].changes, results[3].changes })
    assert.same({ { name = "cat", legs = 4 }, { name = "hen", legs = 2 } }, { unpack(results[3]) })

    local _, _, kind = db:transact({ { insert, "dog", 4 }, { insert, "cat", 3 } })
    assert.equal("constraint", kind)
    assert.equal(2, #db:query("SELECT * FROM pets"))
  end)

  it("says that the disk is full, and keeps what it had", function()
    db:query("INSERT INTO pets VALUES ('cat', 4)")
    db:query("PRAGMA max_page_count = 8")
    assert.same(
      { nil, "the disk is full", "full" },
      { db:query("INSERT INTO pets VALUES (?, 0)", ("x"):rep(1e6)) }
    )
    assert.equal(1, #db:query("SELECT * FROM pets"))
  end)

  it("is brought to a newer format with its rows, and then refused by an older program", function()
    db:query("INSERT INTO pets VALUES ('cat', 4)")
    assert.is_nil(db:open(path, schema(FIRST, SECOND)))
    assert.same({ name = "cat" }, db:query("SELECT name, weight FROM pets")[1])
    db:close()

    local before = contents_of(path)
    local problem, kind = db:open(path, schema(FIRST))
    assert.same(
      { "it has format 2, from a newer Perigee, and this one knows up to 1", "newer" },
      { problem, kind }
    )
    assert.equal(
      "foreign",
      select(2, db:open(path, { application_id = 8, migrations = { FIRST } }))
    )
    assert.equal("closed", select(3, db:query("SELECT 1")))
    assert.equal(before, contents_of(path))
  end)

  it("has one user at a time", function()
    assert.is_nil(db:open(path, schema(FIRST))) -- so it has not written yet
    assert.equal("busy", select(2, other:open(path, schema(FIRST))))
  end)

  it("that is damaged is called so", function()
    db:close()
    local file = assert(io.open(path, "r+b"))
    file:write(("junk"):rep(100))
    file:close()
    assert.equal("damaged", select(2, db:open(path, schema(FIRST))))
  end)
end)
