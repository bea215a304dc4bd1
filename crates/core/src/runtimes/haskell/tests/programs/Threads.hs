{- Four threads do equal work: in Haskell, in an unsafe call, in a safe call and in a callback.
   The argument is how many rounds each does. Before that, the main thread sleeps in a safe call.
   With no rounds, it then unmaps the pages of its code. With fewer, it makes many empty callbacks.
   Threads switch only where they yield.
// build hs-threads: gcc -O2 -c $(dirname $SOURCE)/foreign.c -o $OUTPUT-foreign.o
// build hs-threads: ghc -v0 -O2 -optlo=-O2 -optlo=-inline-threshold=-9999 -with-rtsopts=-C1000 -main-is Threads -outputdir $OUTPUT.d $SOURCE $OUTPUT-foreign.o -o $OUTPUT
// build hs-threads: ghc -v0 -threaded -with-rtsopts=-C1000 $OUTPUT.d/Threads.o $OUTPUT-foreign.o -main-is Threads -o $OUTPUT-threaded
-}
{-# LANGUAGE MagicHash #-}

module Threads where

import Control.Concurrent
import Control.Monad
import Foreign.Ptr (FunPtr)
import GHC.Conc (labelThread)
import GHC.Exts
import System.Environment (getArgs)

foreign import ccall unsafe "c_burn" burnUnsafely :: Int -> IO Int
foreign import ccall safe "c_burn" burnSafely :: Int -> IO Int
foreign import ccall safe "c_call_back" callBack :: FunPtr (Int -> IO Int) -> Int -> IO Int
foreign import ccall safe "usleep" sleep :: Int -> IO Int
foreign import ccall unsafe "c_drop_code" dropCode :: Int -> IO Int
foreign import ccall "wrapper" wrap :: (Int -> IO Int) -> IO (FunPtr (Int -> IO Int))
foreign import ccall unsafe "c_micros" micros :: IO Int

count :: Int# -> Int# -> Int#
count 0# total = total
count left total = count (left -# 1#) (total *# 31# +# left)
{-# NOINLINE count #-}

-- Each of these uses so many microseconds of CPU time.
burn, inPure, inUnsafe, inSafe, calledBack :: Int -> IO Int
burn time = micros >>= \start -> go (start + time) 0
  where
    go end (I# total) = do
      now <- micros
      if now < end then go end $! I# (count 100000# total) else pure (I# total)
inPure time = (+ 1) <$!> burn time
inUnsafe time = (+ 2) <$!> burnUnsafely time
inSafe time = (+ 3) <$!> burnSafely time
calledBack time = (+ 4) <$!> burn time
{-# NOINLINE burn #-}
{-# NOINLINE inPure #-}
{-# NOINLINE inUnsafe #-}
{-# NOINLINE inSafe #-}
{-# NOINLINE calledBack #-}

inCallback :: FunPtr (Int -> IO Int) -> Int -> IO Int
inCallback callback time = (+ 5) <$!> callBack callback time
{-# NOINLINE inCallback #-}

-- Yielding inside the callback makes the other threads run above its C frames.
yielding :: Int -> IO Int
yielding time = yield >> (+ 6) <$!> calledBack time
{-# NOINLINE yielding #-}

nap, forget :: Int -> IO Int
nap time = (+ 7) <$!> sleep time
forget value = (+ 8) <$!> dropCode value
{-# NOINLINE nap #-}
{-# NOINLINE forget #-}

worker :: Int -> (Int -> IO Int) -> IO ()
worker rounds work = replicateM_ rounds (work 20000 >> yield)
{-# NOINLINE worker #-}

main :: IO ()
main = do
  [rounds] <- map read <$> getArgs
  _ <- nap 5000
  when (rounds == 0) (void (forget 0))
  when (rounds < 0) (wrap pure >>= \empty -> replicateM_ 400000 (inCallback empty 0))
  callback <- wrap yielding
  done <- newEmptyMVar
  let works = [inPure, inUnsafe, inSafe, inCallback callback]
  forM_ (zip ["pure", "unsafe", "safe", "callback"] works) $ \(label, work) -> do
    thread <- forkIO (worker rounds work >> putMVar done ())
    labelThread thread label
    putStrLn (label ++ " " ++ show thread)
  replicateM_ 4 (takeMVar done)
