-- Spends a second on entering and leaving callbacks that do next to nothing.
local ffi = require("ffi")
ffi.cdef("void qsort(void *, size_t, size_t, int (*)(const void *, const void *));")

local numbers, items = ffi.new("int[4000]"), {}
for index = 1, 4000 do items[index] = index end
local compare = ffi.cast("int (*)(const void *, const void *)", function() return 0 end)

local function rank()
  ffi.C.qsort(numbers, 4000, 4, compare)
end

local last = os.clock() + 1
repeat
  rank()
  table.sort(items, function(one, other) return one < other end)
until os.clock() > last
