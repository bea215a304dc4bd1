{- Functions that get more results than registers hold. The rest come on the stack.
// build hs-wide: ghc -v0 -O2 -main-is Wide -outputdir $OUTPUT.d $SOURCE -o $OUTPUT
-}
{-# LANGUAGE MagicHash, UnboxedTuples #-}

module Wide where

import GHC.Exts

nine :: Int# -> (# Int#, Int#, Int#, Int#, Int#, Int#, Int#, Int#, Int# #)
nine n = (# n, n +# 1#, n +# 2#, n +# 3#, n +# 4#, n +# 5#, n +# 6#, n +# 7#, n +# 8# #)
{-# NOINLINE nine #-}

returns, callsOn, next, rounds :: Int# -> Int#
returns n = case nine n of
  (# a, b, c, d, e, f, g, h, i #) -> quotInt# (a *# b *# c) d +# quotInt# (e *# f *# g) h +# i
callsOn n = case nine n of
  (# a, b, c, d, e, f, g, h, i #) -> next (quotInt# (a *# b *# c) d +# quotInt# (e *# f *# g) h +# i) +# 1#
next n = n +# 1#
rounds n = go n 0#
  where
    go 0# total = total
    go left total = go (left -# 1#) (total +# returns left +# callsOn left)
{-# NOINLINE returns #-}
{-# NOINLINE callsOn #-}
{-# NOINLINE next #-}
{-# NOINLINE rounds #-}

main :: IO ()
main = print (I# (rounds 30000000#))
