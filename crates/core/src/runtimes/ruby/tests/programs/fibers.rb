# Does nothing but switch between the main fiber and two others.
def give_way = loop { Fiber.yield }
def drive(fiber) = fiber.resume

fibers = Array.new(2) { Fiber.new { give_way } }
last = Time.now + 1
100.times { fibers.each { drive(_1) } } while Time.now < last
