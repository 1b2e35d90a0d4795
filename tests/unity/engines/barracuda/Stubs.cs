// Stand-ins for the Barracuda files that the kit leaves out: logging, GPU types, and the choice of backend.
using UnityEngine;

namespace Unity.Barracuda;

public class D : Debug
{
    public static bool logEnabled, warningStackTraceEnabled, errorStackTraceEnabled, logStackTraceEnabled;
}

public class ComputeInfo
{
    public enum ChannelsOrder { NHWC, NCHW }
    public static ChannelsOrder channelsOrder;
}

public class ComputeTensorData : ArrayTensorData
{
    public ComputeInfo.ChannelsOrder channelsOrder;
    public ComputeTensorData(ComputeBuffer b, TensorShape shape, int offset, string n, ComputeInfo.ChannelsOrder o) : base(shape) { }
}

public class TextureAsTensorData : ArrayTensorData
{
    public TensorShape shape;
    public TextureAsTensorData(Texture[] t, int c) : base(new TensorShape(1, 1)) { }
}

public class ComputeShaderSingleton
{
    public static ComputeShaderSingleton Instance = new();
    public bool supported;
    public object referenceKernels, kernels, texureKernels;
}

public class ReferenceComputeOps : ReferenceCPUOps
{
    public ReferenceComputeOps(object k = null, ITensorAllocator a = null) { }
    public void TensorToRenderTexture(params object[] unused) { }
}

static class BarracudaBackendsFactory
{
    public static WorkerFactory.Type ResolveAutoType(WorkerFactory.Type t) => t;
    public static WorkerFactory.Type ValidateType(WorkerFactory.Type t) => t;
    public static WorkerFactory.Type GetBestTypeForDevice(WorkerFactory.Device d) => WorkerFactory.Type.CSharp;

    public static IWorker CreateWorker(WorkerFactory.Type type, Model model, string[] more, string[] trim, object settings, object reporter = null)
    {
        var storage = new DefaultVars();
        var memory = storage.GetAllocator();
        IOps ops = type switch
        {
            WorkerFactory.Type.CSharpRef => new ReferenceCPUOps(memory),
            WorkerFactory.Type.CSharpBurst => new BurstCPUOps(memory),
            _ => new UnsafeArrayCPUOps(memory),
        };
        return new GenericWorker(model, ops, storage, false);
    }
}
