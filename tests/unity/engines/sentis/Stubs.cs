// Stand-ins for the Sentis and Inference Engine files that the kit leaves out: batched jobs and GPU types.
using System;
using Unity.Jobs;
using UnityEngine.Rendering;

#if KIT_2_1
namespace Unity.Sentis;
#else
namespace Unity.InferenceEngine;
#endif

interface IParallelForBatch { void Execute(int start, int count); }

static class BatchedJobs
{
    public static JobHandle ScheduleBatch<T>(ref this T job, int length, int batch, JobHandle after = default)
        where T : struct, IParallelForBatch
    {
        for (int start = 0; start < length; start += batch)
            job.Execute(start, Math.Min(batch, length - start));
        return default;
    }
}

// Declared in this namespace so that they win over other types of the same name.
class SkipLocalsInitAttribute : Attribute { }
static class SystemInfo { public static bool supportsComputeShaders; }

static unsafe class NativeSortExtension
{
    public static void Sort<T>(T* p, int n, object comparer = null) where T : unmanaged => throw new NotSupportedException("sorting is stubbed");
}

static class ComputeHelper { public static int IDivC(int a, int b) => (int)Math.Ceiling((double)a / b); }
static class ComputeInfo { public static bool supportsCompute; }
interface IConvertibleToComputeTensorData { }
public class TextureTensorData { }
class GPUPixelBackend : CPUBackend { }

public class ComputeTensorData : CPUTensorData
{
    public UnityEngine.ComputeBuffer buffer;
    public ComputeTensorData(int n) : base(n) { }
    public void DelayedDispose() { }
}

static class ComputeTensorDataReaper
{
    public const bool IsDisposeQueueEmpty = true;
    public static void MoveDisposeQueueAsAsyncGPUEvents(CommandBuffer b) { }
}

class GPUComputeBackend : CPUBackend
{
    public CommandBuffer GetCommandBuffer() => null;
    public void SetCommandBuffer(CommandBuffer b) { }
    public bool InternalCommandBuffer() => false;
    public void ExecuteCommandBufferAndClear() { }
}
