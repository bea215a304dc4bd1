# As frames.py, in Ruby, and with no idle threads.
def now = Process.clock_gettime(Process::CLOCK_MONOTONIC)

def work(seconds)
  rounds, start = 0, now
  while (elapsed = now - start) < seconds
    total = number = 0
    total += number * number while (number += 1) < 1000
    rounds += 1
  end
  rounds / elapsed
end

outermost = "work"
(Integer(ARGV[0]) - 2).times do |depth|
  eval("def frame_#{depth}(seconds) = #{outermost}(seconds)")
  outermost = "frame_#{depth}"
end
$stdout.sync = true
puts Process.pid
while (line = $stdin.gets)
  puts send(outermost, Float(line))
end
