-- Every wrapper ends in a tail call, so it has no frame while its callee works.
local function work(seed)
  for round = 1, 20000 do seed = (seed * 31 + round) % 1000003 end
  return seed
end

local function by_upvalue(seed) return work(seed) + 1 end
function by_global(seed) return work(seed) + 1 end
local Base, shop = {}, { inner = {} }
function shop.inner.by_field(seed) return work(seed) + 1 end
function Base:by_method(seed) return work(seed) + 1 end
local function nameless(seed) return work(seed) + 1 end

local function wrapper_of_upvalue(seed) return by_upvalue(seed) end
function wrapper_of_global(seed) return by_global(seed) end
function shop.inner.wrapper_of_field(seed) return shop.inner.by_field(seed) end
function Base:wrapper_of_method(seed) return self:by_method(seed) end

local function main(object)
  local function wrapper_of_argument(callee) return callee(1) end
  local last = os.clock() + 0.5
  repeat
    wrapper_of_upvalue(1)
    wrapper_of_global(1)
    shop.inner.wrapper_of_field(1)
    object:wrapper_of_method(1)
    wrapper_of_argument(nameless)
  until os.clock() > last
end

main(setmetatable({}, { __index = setmetatable({}, { __index = Base }) }))
