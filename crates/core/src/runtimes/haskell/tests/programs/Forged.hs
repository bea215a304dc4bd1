{- Lends its own thread to C code that forges it. The argument is seconds for each forgery.
// build hs-forged: ghc -v0 -c $(dirname $SOURCE)/forged.c -optc-O2 -o $OUTPUT-c.o
// build hs-forged: ghc -v0 -main-is Forged -outputdir $OUTPUT.d $SOURCE $OUTPUT-c.o -o $OUTPUT
-}
{-# LANGUAGE MagicHash #-}
{-# LANGUAGE UnliftedFFITypes #-}

module Forged where

import Control.Monad (when)
import GHC.Conc (ThreadId (..), myThreadId)
import GHC.Exts (ThreadId#)
import System.Environment (getArgs)
import System.Exit (exitFailure)

foreign import ccall safe "forge" forge :: ThreadId# -> Double -> IO Bool

main :: IO ()
main = do
  [seconds] <- getArgs
  ThreadId thread <- myThreadId
  failed <- forge thread (read seconds)
  when failed exitFailure
