{- Bindings that only DWARF names. Some look like the compiler's labels, and one is from Inlined.hs.
// build hs-described: ghc -v0 -O2 -g -i$(dirname $SOURCE) -outputdir $OUTPUT.d $SOURCE -o $OUTPUT
-}
module Main (main) where

import Data.List (foldl')
import Inlined

runA, sum2, get_info :: Int -> Int
runA n = sum2 n + 1
sum2 n = get_info n + 2
get_info n = sumOf square (500 + n `rem` 3) + 3
{-# NOINLINE runA #-}
{-# NOINLINE sum2 #-}
{-# NOINLINE get_info #-}

main :: IO ()
main = print (foldl' (\total n -> total + runA n) 0 [1 .. 800000])
