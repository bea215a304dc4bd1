# Runs known chains of calls, after printing each as Perl itself sees it. The argument is how many
# seconds it runs for.
use strict;
use List::Util qw(first);
use Time::HiRes qw(time);

our $telling = 1;

sub report {
    my @frames;
    for (my $depth = 0; my (undef, $file, $line) = caller $depth; $depth++) {
        my $name = (caller $depth + 1)[3] // '(main)';
        # `caller` passes over a sort block, and gives its line to the sub around it.
        unshift @frames, map { "$_ (" . ($file =~ s,.*/,,r) . ":$line)" } $name, $name =~ /sorting/ ? '(sort)' : ();
    }
    print 'chain ', join(';', @frames), "\n";
}

sub spin {
    report() if $telling;
    my $seed = shift;
    $seed = ($seed * 31 + $_) % 1000003 for 1 .. 200;
    return $seed;
}

sub Shop::Items::sorting {
    my @sorted = sort { spin($a) ? $a <=> $b : 0 } 3, 1, 2;
    return $sorted[0];
}

sub finding {
    return first { spin($_) < 0 } 1, 2;
}

sub recurse {
    my $depth = shift;
    return Shop::Items::sorting() + finding() if !$depth;
    return recurse($depth - 1) + 1;
}

# The two take turns at being made first, so each gets memory that the other had.
sub replace {
    no warnings;
    eval "#line 1 $_.pl\nsub $_ { return spin(1) + 1 }" for $_[0] % 2 ? qw(red tan) : qw(tan red);
}

sub work {
    red();
    tan();
    eval { recurse(4) };
}

for (my ($turn, $end) = (0, time + shift); time < $end; $telling = 0) {
    replace($turn / 100) if $turn++ % 100 == 0;
    work();
}
