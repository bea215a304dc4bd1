// Runs the collector all the time, beside a busy thread or between dynamic methods.
using System;
using System.Reflection.Emit;
using System.Runtime.CompilerServices;
using System.Threading;

public static class Collected
{
    // It is longer than 64 bytes, so that only the names' ends differ.
    const string Prefix = "Shop.Generated.Serializers.Contracts.Orders.OrderLineSerializer.Write";

    static volatile bool isDone;
    static int total;

    [MethodImpl(MethodImplOptions.NoInlining)]
    public static int Spin(int rounds)
    {
        for (int round = 0; round < rounds; round++) total = total * 3 + round;
        return total;
    }

    // With no loop, it can be stopped only by a change to a return address.
    [MethodImpl(MethodImplOptions.NoInlining)]
    static int Tree(int depth) => depth < 2 ? depth : Tree(depth - 1) + Tree(depth - 2);

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void Busy() { while (!isDone) total += Tree(3); }

    static Action Emitted(string name)
    {
        var method = new DynamicMethod(Prefix + name, null, null, typeof(Collected));
        var code = method.GetILGenerator();
        code.Emit(OpCodes.Ldc_I4, 3000000);
        code.Emit(OpCodes.Call, typeof(Collected).GetMethod("Spin"));
        code.Emit(OpCodes.Pop);
        code.Emit(OpCodes.Ret);
        return method.CreateDelegate<Action>();
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void UnderRed() { Emitted("Red")(); total++; }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void UnderTan() { Emitted("Tan")(); total++; }

    static void Main(string[] arguments)
    {
        if (arguments[0] == "busy") new Thread(Busy).Start();
        for (long last = Environment.TickCount64 + 1000; Environment.TickCount64 < last;)
        {
            if (arguments[0] == "busy") Spin(20000);
            else if (Random.Shared.Next(2) == 0) UnderRed();
            else UnderTan();
            GC.Collect();
            GC.WaitForPendingFinalizers();
        }
        isDone = true;
    }
}
