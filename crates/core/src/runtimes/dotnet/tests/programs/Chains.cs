// Runs known chains of calls, after printing each as the runtime itself sees it. The argument is how
// many seconds it runs for, or `block`. It is built for .NET 8, and runs on any later one.
using System;
using System.Collections.Generic;
using System.Diagnostics;
using System.Reflection.Emit;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using static System.Runtime.CompilerServices.MethodImplOptions;

namespace Shop;

public static unsafe class Chains
{
    static bool telling = true;

    [DllImport("libc")]
    static extern void qsort(int* items, nint count, nint size, delegate* unmanaged<int*, int*, int> compare);

    [MethodImpl(NoInlining)]
    static void Tell()
    {
        var names = new List<string>();
        foreach (var frame in new StackTrace(1).GetFrames())
            if (frame.GetMethod() is { DeclaringType: { } type } method && method.Name != "qsort")
                names.Insert(0, $"{type.FullName.Split('[')[0].Replace('+', '.')}.{method.Name}");
        Console.WriteLine("chain " + string.Join(";", names));
    }

    [MethodImpl(NoInlining)]
    public static int Spin(int seed)
    {
        if (telling) Tell();
        for (int round = 0; round < 3000; round++) seed = (seed * 31 + round) % 1000003;
        return seed;
    }

    // With one call and no branch, it gets no frame pointer.
    [MethodImpl(NoInlining)]
    static int Frameless(int seed) => Spin(seed) + 1;

    [MethodImpl(NoInlining)]
    static int Recurse(int depth) => (depth == 0 ? Frameless(0) : Recurse(depth - 1)) + 1;

    [UnmanagedCallersOnly]
    static int Compare(int* one, int* other) => Spin(*one) % 2;

    [MethodImpl(NoInlining)]
    static int ThroughC(int count)
    {
        int* items = stackalloc int[count];
        qsort(items, count, sizeof(int), &Compare);
        return items[0];
    }

    struct Item : IComparable<Item>
    {
        [MethodImpl(NoInlining)]
        public int CompareTo(Item other) => Spin(2) % 2;
    }

    class Cart<T>
    {
        [MethodImpl(NoInlining)]
        public static int Sort(List<T> items) { items.Sort(); return items.Count; }
    }

    [MethodImpl(NoInlining)]
    static int Finally()
    {
        int sum = 0;
        try { sum += Spin(3); } finally { sum += Spin(4); }
        return sum;
    }

    static Func<int> Emitted(string callee)
    {
        var method = new DynamicMethod("Made", typeof(int), null, typeof(Chains));
        var code = method.GetILGenerator();
        code.Emit(OpCodes.Ldc_I4_5);
        code.Emit(OpCodes.Call, typeof(Chains).GetMethod(callee));
        code.Emit(OpCodes.Neg);
        code.Emit(OpCodes.Ret);
        return method.CreateDelegate<Func<int>>();
    }

    // Its loop is replaced on the stack.
    [MethodImpl(NoInlining)]
    static void Work(long last, List<Item> items, Func<int> made)
    {
        do
        {
            Recurse(4);
            ThroughC(2);
            Cart<Item>.Sort(items);
            Finally();
            made();
            telling = false;
        } while (Environment.TickCount64 < last);
    }

    [MethodImpl(NoInlining)]
    public static int Block(int last) { Console.WriteLine(); Console.In.Read(); return last; }

    static void Main(string[] arguments)
    {
        if (arguments[0] == "block") Console.WriteLine(Emitted("Block")());
        else Work(Environment.TickCount64 + 1000 * int.Parse(arguments[0]), [new(), new()], Emitted("Spin"));
    }
}
