# Does little but push frames, each where a different one has just been.
def red(value)
  value % 7 + value % 11 + value % 13
end

def tan(value)
  value % 5 + value % 17 + value % 19
end

def work(value)
  red(value)
  tan(value)
  value.hash
end

finish = Time.now + 0.5
while Time.now < finish
  round = 0
  work(round += 1) while round < 10_000
end
