%% Runs known chains of calls, after printing each as the emulator itself sees it. The arguments are
%% how many seconds it runs for, and the path of its NIFs without `.so`.
-module(chains).
-export([main/1, reload/1, match/0, shared/0, same/1]).

main([Seconds, Library]) ->
    ok = erlang:load_nif(Library, 0),
    erlang:system_flag(backtrace_depth, 64),
    Last = erlang:monotonic_time(millisecond) + 1000 * list_to_integer(Seconds),
    work(true, Last),
    halt().

work(Tells, Last) ->
    Sum = sorting(Tells) + recurse(Tells, 4) + catching(Tells) + in_c(Tells) + dirty(Tells),
    case erlang:monotonic_time(millisecond) < Last of
        true -> work(Sum < 0, Last);
        false -> Sum
    end.

sorting(Tells) ->
    hd(lists:sort(fun(One, Other) -> leaf(Tells, One) >= 0 andalso One =< Other end, [3, 1, 2])).

%% The emulator's traces leave out a frame that repeats the last, so two functions take turns.
recurse(Tells, 0) -> leaf(Tells, 0) + 1;
recurse(Tells, Depth) -> again(Tells, Depth - 1) + 1.

again(Tells, Depth) -> recurse(Tells, Depth) + 2.

catching(Tells) ->
    try throw(wide(Tells, 1, 2, 3)) catch Value -> Value + 1 end.

%% It makes its frame where `recurse` has left return addresses, and works before it fills that.
wide(Tells, A, B, C) ->
    First = leaf(Tells, A),
    Second = tuple_size(list_to_tuple(lists:seq(1, 200 + B))),
    Third = leaf(Tells, C),
    First + Second + Third + A + B + C + leaf(Tells, Third).

in_c(Tells) -> tell(Tells), spin_in_c() + 1.

dirty(Tells) -> tell(Tells), spin_dirty() + 1.

leaf(Tells, Seed) -> tell(Tells), spin(Seed, 5000) + 1.

spin(Seed, 0) -> Seed;
spin(Seed, Rounds) -> spin((Seed * 31 + Rounds) rem 1000003, Rounds - 1).

spin_in_c() -> erlang:nif_error(not_loaded).

spin_dirty() -> erlang:nif_error(not_loaded).

tell(false) -> ok;
tell(true) ->
    {_, [_ | Callers]} = process_info(self(), current_stacktrace),
    Frames = [io_lib:format("~s:~s/~b (~s:~b)", [M, F, A, filename:basename(File), Line])
              || {M, F, A, [{file, File}, {line, Line}]} <- lists:reverse(Callers)],
    [io:format("chain ~s;chains:~s (chains.erl)~n", [lists:join(";", Frames), Leaf])
     || Leaf <- ["spin/2", "tell/1", "spin_in_c/0", "spin_dirty/0"]],
    ok.

%% Has two modules of the same shape take each other's place. Their loops make so many calls.
reload([Calls]) ->
    [Red, Tan] = [compiled(Name, list_to_integer(Calls)) || Name <- ["red", "tan"]],
    [begin under_red(Red), under_tan(Tan) end || _ <- [1, 2, 3]],
    halt().

compiled(Name, Calls) ->
    Rounds = integer_to_list(150000000 div (Calls + 1)),
    Body = lists:append(lists:duplicate(Calls, "chains:same(N), ")),
    Texts = ["-module(plugin).", "-export([run/0]).", "run() -> " ++ Name ++ "(" ++ Rounds ++ ") + 1.",
             Name ++ "(0) -> 0; " ++ Name ++ "(N) -> " ++ Body ++ Name ++ "(N - 1)."],
    Forms = [element(2, erl_parse:parse_form(element(2, erl_scan:string(T)))) || T <- Texts],
    element(3, compile:forms(Forms, [no_type_opt])).

under_red(Code) -> [run(Code)].

under_tan(Code) -> [run(Code)].

run(Code) ->
    code:load_binary(plugin, "plugin", Code),
    plugin:run(),
    code:delete(plugin),
    code:purge(plugin).

%% All its time goes to the second clause of `last`, in which nothing can fail.
match() ->
    List = lists:seq(1, 10000),
    [last(List, Round) || Round <- lists:seq(1, 20000)],
    halt().

last([], Last) -> Last * 3;
last([Head | Rest], _) -> last(Rest, Head).

same(Term) -> Term.

%% A division of big numbers is a call of the emulator's shared code. The guards move that call, so
%% its return address has each alignment.
shared() ->
    [divide(Way, chains:same(1 bsl 7000), chains:same(3 bsl 3000), 15000) || Way <- [0, 1, 2, 3]],
    halt().

divide(_, _, _, 0) -> ok;
divide(Way, A, B, Rounds) -> chains:same(choose(Way, A, B, Way)), divide(Way, A, B, Rounds - 1).

choose(0, A, B, _) -> by0(A, B);
choose(1, A, B, C) -> by1(A, B, chains:same(C));
choose(2, A, B, C) -> by2(A, B, chains:same(C), chains:same(C));
choose(3, A, B, C) -> by3(A, B, chains:same(C), chains:same(C), chains:same(C)).

by0(A, B) -> A div B.
by1(A, B, C) when C =/= [] -> A div B.
by2(A, B, C, D) when C =/= [], D =/= [] -> A div B.
by3(A, B, C, D, E) when C =/= [], D =/= [], E =/= [] -> A div B.
