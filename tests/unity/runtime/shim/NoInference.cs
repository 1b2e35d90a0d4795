// Empty types in place of Sentis and of the classes that use it. The runner kit has the real ones.
using System;
using System.Collections.Generic;
using System.Linq;
using Unity.MLAgents.Actuators;
using Unity.MLAgents.Policies;
using Unity.Sentis;

namespace Unity.Sentis
{
    public enum DeviceType { }
    public class ModelAsset : UnityEngine.Object { }
    public class Tensor { public TensorShape shape; public void CompleteAllPendingOperations() { } }
    public class Tensor<T> : Tensor { public T this[params int[] index] { set { } } }

    public struct TensorShape(params int[] sizes)
    {
        public int rank => sizes.Length;
        public int length => sizes.Aggregate(1, (a, b) => a * b);
        public int this[int axis] => sizes[axis < 0 ? rank + axis : axis];
    }
}

namespace Unity.MLAgents.Inference
{
    class TensorProxy { public Tensor data; }

    class ModelRunner(ModelAsset model, ActionSpec spec, InferenceDevice device, int seed, bool deterministic)
    {
        public bool HasModel(ModelAsset other, InferenceDevice otherDevice) => false;
        public void Dispose() { }
    }
}

namespace Unity.MLAgents.Policies
{
    public enum InferenceDevice { Default }

    class SentisPolicy(ActionSpec spec, IList<IActuator> actuators, ModelAsset model, InferenceDevice device, string name, bool deterministic) : IPolicy
    {
        public void RequestDecision(AgentInfo info, List<Sensors.ISensor> sensors) => throw new NotSupportedException();
        public ref readonly ActionBuffers DecideAction() => throw new NotSupportedException();
        public void Dispose() { }
    }
}
