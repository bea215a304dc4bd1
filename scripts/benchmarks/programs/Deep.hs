-- As deep.c, in Haskell.
module Main where

import Control.Exception (evaluate)
import Control.Monad (unless)
import GHC.Clock (getMonotonicTime)
import System.Environment (getArgs)
import System.IO
import System.Posix.Process (getProcessID)

spin :: Int -> Int -> Int
spin 0 total = total
spin left total = spin (left - 1) $! total * 31 + left
{-# NOINLINE spin #-}

work :: Int -> IO ()
work seed = do
  ended <- isEOF
  unless ended $ do
    _ <- getLine
    start <- getMonotonicTime
    total <- evaluate (spin 300000000 seed)
    end <- getMonotonicTime
    print (end - start)
    work total

descend :: Int -> IO Int
descend 0 = getProcessID >>= print >> work 1 >> pure 0
descend depth = descend (depth - 1) >>= \below -> pure $! below + 1
{-# NOINLINE descend #-}

main :: IO ()
main = do
  hSetBuffering stdout LineBuffering
  [depth] <- getArgs
  _ <- descend (read depth)
  pure ()
