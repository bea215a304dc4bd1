{- Chains of calls that are not tail calls. The arguments are a shape and seconds of CPU time.
// build hs-chain: ghc -v0 -O2 -optlo=-O2 -optlo=-inline-threshold=-9999 -main-is Chain -outputdir hs-chain.d $SOURCE -o $OUTPUT
// build hs-chain: ghc -v0 -threaded hs-chain.d/Chain.o -main-is Chain -o $OUTPUT-threaded
// build hs-chain: strip $OUTPUT -o $OUTPUT-stripped
// build hs-chain: gcc -O2 -c $(dirname $SOURCE)/info_maps.c -o $OUTPUT-maps.o
// build hs-chain: ghc -v0 -optl-s hs-chain.d/Chain.o $OUTPUT-maps.o -main-is Chain -o $OUTPUT-mapped
// build hs-chain-static: ghc -v0 -O2 -optl-static -optl-pthread -main-is Chain -outputdir $OUTPUT.d $SOURCE -o $OUTPUT 2>$OUTPUT.warnings
// build hs-chain-dynamic: ghc -v0 -O2 -g -dynamic -main-is Chain -outputdir $OUTPUT.d $SOURCE -o $OUTPUT
-}
{-# LANGUAGE MagicHash #-}

module Chain where

import Control.Exception (evaluate)
import Control.Monad (when)
import GHC.Exts
import System.CPUTime (getCPUTime)
import System.Environment (getArgs)

one, two, three, four, five, churn, descend, deep, sink, abyss, delayed, garbage, fill, allocate :: Int# -> Int#
one n = two n +# 1#
two n = three n *# 3#
three n = four n +# n
four n = five n -# 4#
five n = go n 0#
  where
    go 0# total = total
    go left total = go (left -# 1#) (total *# 31# +# left)
{-# NOINLINE one #-}
{-# NOINLINE two #-}
{-# NOINLINE three #-}
{-# NOINLINE four #-}
{-# NOINLINE five #-}

-- The time goes into pushing and popping the chain's frames.
churn 0# = 0#
churn left = case one (left `andI#` 1#) of
  -1# -> 1#
  _ -> churn (left -# 1#)
{-# NOINLINE churn #-}

-- 20,000 frames take several chunks of stack.
deep n = descend (n *# 32768# +# 20000#) +# 1#
descend n = case n `andI#` 32767# of
  0# -> one (n `quotInt#` 32768#) +# 1#
  _ -> descend (n -# 1#) *# 3#
{-# NOINLINE deep #-}
{-# NOINLINE descend #-}

abyss n = sink (n *# 1048576# +# 1000000#) +# 1#
sink n = case n `andI#` 1048575# of
  0# -> one (n `quotInt#` 1048576#) +# 1#
  _ -> sink (n -# 1#) *# 3#
{-# NOINLINE abyss #-}
{-# NOINLINE sink #-}

-- The work is in a thunk that `postpone` builds and `demand` forces.
delayed n = demand (postpone n) +# 1#
{-# NOINLINE delayed #-}

postpone :: Int# -> Maybe Int
postpone n = Just (I# (one n +# 1#))
{-# NOINLINE postpone #-}

demand :: Maybe Int -> Int#
demand (Just (I# n)) = n +# 1#
demand Nothing = 0#
{-# NOINLINE demand #-}

-- The list lives until its second use, so each collection has much to copy.
garbage n = case reverse [1 .. I# n] of
  list -> case sum list + length list of I# total -> total
{-# NOINLINE garbage #-}

-- Only `allocate` runs out of room on the heap, and only once its callee has returned.
fill 0# = 0#
fill left = case allocate (left `andI#` 1#) of
  -1# -> 1#
  _ -> fill (left -# 1#)
allocate n = case five n of result -> demand (Just (I# result)) +# 1#
{-# NOINLINE fill #-}
{-# NOINLINE allocate #-}

repeatUntil :: Integer -> (Int# -> Int#) -> Int -> IO ()
repeatUntil end work (I# size) = do
  _ <- evaluate (I# (work size))
  now <- getCPUTime
  when (now < end) (repeatUntil end work (I# (size +# 1#)))
{-# NOINLINE repeatUntil #-}

main :: IO ()
main = do
  [shape, seconds] <- getArgs
  let run = repeatUntil (round (read seconds * 1e12 :: Double))
  case shape of
    "leaf" -> run one 5000000
    "abyss" -> run abyss 100000000
    "churn" -> run churn 1000000
    "deep" -> run deep 20000000
    "fill" -> run fill 20000
    "garbage" -> run garbage 300000
    _ -> run delayed 5000000
