# Runs known chains of calls, after printing each as Ruby itself sees it. The arguments are how many
# seconds it runs for, and any of `compact` and `fork`.
$telling = true

def tell
  calls = caller_locations.reverse.reject { |it| it.label =~ /(\A|[#.])(sort|loop|new|times|each|initialize)\z/ }
  puts "chain #{calls.map { |it| "#{it.label} (#{File.basename(it.path)}:#{it.lineno})" }.join(';')}"
end

def spin(seed)
  tell if $telling
  round = 0
  seed = (seed * 31 + (round += 1)) % 1_000_003 while round < 300
  seed
end

module Shop
  class Items
    def sorted(values)
      values.sort do |one, other|
        spin(one).zero? ? 0 : one <=> other
      end
    end

    def self.recurse(depth)
      return new.sorted([3, 1, 2]) if depth.zero?
      recurse(depth - 1)
    end
  end
end

# The two take turns at being made first, so each gets memory that the other had.
def replace(turn)
  %w[red tan].rotate(turn).each { |name| eval("def #{name} = spin(1) + 1", TOPLEVEL_BINDING, "#{name}.rb") }
end

def in_fiber
  loop { Fiber.yield(spin(2)) }
end

FIBER = Fiber.new { in_fiber }

def work
  red
  tan
  FIBER.resume
  Shop::Items.recurse(4)
end

$stdout.sync = true
turn = 0
while turn.zero? || Time.now < $end
  replace(turn / 500) if (turn % 500).zero?
  GC.compact if ARGV.include?('compact') && turn % 2000 == 1
  work
  $end ||= Time.now + ARGV[0].to_f
  $telling = false
  break Process.wait if (turn += 1) == 100 && ARGV.include?('fork') && fork
end
