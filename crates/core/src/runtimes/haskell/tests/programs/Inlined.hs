module Inlined (sumOf, square) where

sumOf :: (Int -> Int) -> Int -> Int
sumOf term = go
  where
    go 0 = 0
    go n = term n + go (n - 1)
{-# INLINE sumOf #-}

square :: Int -> Int
square n = n * n `rem` (n + 1000003)
{-# NOINLINE square #-}
