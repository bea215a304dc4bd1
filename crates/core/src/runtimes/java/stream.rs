//! HotSpot's compressed streams of numbers: see unsigned5.hpp.

/// From this release no byte is zero, and each is stored plus one (JDK-8292758).
const AVOIDS_ZERO_FROM: u64 = 20;
/// A byte from this value up has another after it.
const HIGH: u8 = 192;
const MOST_BYTES: u32 = 5;

#[derive(Clone, Copy)]
pub(super) struct Stream<'a> {
    bytes: &'a [u8],
    bias: u8,
}

impl<'a> Stream<'a> {
    pub(super) fn new(bytes: &'a [u8], release: u64) -> Self {
        let bias = u8::from(release >= AVOIDS_ZERO_FROM);
        Self { bytes, bias }
    }

    pub(super) fn byte(&mut self) -> Option<u8> {
        self.bytes.split_off_first().copied()
    }

    pub(super) fn number(&mut self) -> Option<u32> {
        let mut sum = 0u32;
        for index in 0..MOST_BYTES {
            let byte = self.byte()?;
            sum = sum.wrapping_add(u32::from(byte.checked_sub(self.bias)?) << (6 * index));
            if byte < HIGH {
                break;
            }
        }
        Some(sum)
    }

    pub(super) fn signed(&mut self) -> Option<i32> {
        self.number()
            .map(|it| (it >> 1) as i32 ^ -((it & 1) as i32))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn encode(mut value: u32, bias: u32) -> Vec<u8> {
        let (low, mut bytes) = (u32::from(HIGH) - bias, Vec::new());
        while value >= low && bytes.len() < 4 {
            bytes.push(HIGH + ((value - low) % 64) as u8);
            value = (value - low) / 64;
        }
        bytes.push((value + bias) as u8);
        bytes
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(17), ..Default::default() })]

        #[test]
        fn numbers_are_read_back(value: u32, shift in 0..32u32, release in 8..30u64) {
            let bytes = encode(value >> shift, u32::from(release >= 20));
            let mut stream = Stream::new(&bytes, release);
            prop_assert_eq!((stream.number(), stream.byte()), (Some(value >> shift), None));
        }
    }
}
