-- Runs known chains of calls, after printing each as LuaJIT itself sees it. The argument is how many
-- seconds it runs for.
local ffi = require("ffi")
ffi.cdef("void qsort(void *, size_t, size_t, int (*)(const void *, const void *));")

local telling, resumers = true, {}

local function frames_from(level)
  local frames = {}
  while true do
    local info = debug.getinfo(level, "nSl")
    if not info then return table.concat(frames, ";") end
    local name = info.what == "main" and "main chunk" or info.name or ("<chains.lua:" .. info.linedefined .. ">")
    if info.what ~= "C" then table.insert(frames, 1, name .. " (chains.lua:" .. info.currentline .. ")") end
    level = level + 1
  end
end

local function tell()
  print("chain " .. table.concat(resumers) .. frames_from(3))
end

local function spin(seed)
  if telling then tell() end
  for round = 1, 8000 do seed = (seed * 31 + round) % 1000003 end
  return seed
end

local shop = {}

function shop.sorting()
  local items = { 3, 1, 2 }
  table.sort(items, function(one, other) return spin(one) >= 0 and one < other end)
  return items[1]
end

local numbers = ffi.new("int[2]")
local compare = ffi.cast("int (*)(const void *, const void *)", function() return spin(1) % 2 end)

function shop:through_ffi()
  ffi.C.qsort(numbers, 2, 4, compare)
  return 1
end
jit.off(shop.through_ffi)

local lazy = setmetatable({}, { __index = function(_, key) return spin(key) + 1 end })

local function variadic(...)
  return lazy[select("#", ...)] + 1
end

local function recurse(depth)
  if depth == 0 then return spin(depth) + 1 end
  return recurse(depth - 1) + 1
end

local function protected()
  local _, value = pcall(function() return recurse(5) + 1 end)
  return value
end

local producer = coroutine.wrap(function()
  while true do coroutine.yield(spin(2)) end
end)

local function resuming()
  resumers[1] = telling and frames_from(2) .. ";" or nil; local value = producer()
  resumers[1] = nil
  return value
end

local function work(seconds)
  local last = os.clock() + seconds
  repeat
    shop.sorting()
    shop:through_ffi()
    variadic(1, 2, 3)
    protected()
    resuming()
    telling = false
  until os.clock() > last
end

work(tonumber(arg[1]))
