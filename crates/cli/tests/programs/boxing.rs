// As allocating.c, with Rust's allocator.
// build boxing: rustc -O --edition 2021 $SOURCE -o $OUTPUT

use std::hint::black_box;
use std::mem::forget;

#[no_mangle]
#[inline(never)]
fn boxes_3_5100_1_4000() {
    drop(black_box(vec![0_u8; 100]));
    let mut grown = black_box(Vec::<u8>::with_capacity(1000));
    grown.reserve_exact(4000);
    forget(black_box(grown));
}

fn main() {
    boxes_3_5100_1_4000();
}
