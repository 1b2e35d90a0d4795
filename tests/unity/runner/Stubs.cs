// Stand-ins for the files that the runner kit leaves out: analytics, and the physics that finds objects in a grid.
namespace UnityEngine
{
    public struct LayerMask { }
}

namespace Unity.MLAgents.Analytics
{
    static class InferenceAnalytics { public static void InferenceModelSet(params object[] unused) { } }
}

namespace Unity.MLAgents.Sensors
{
    class BoxOverlapChecker { public void Update() { } }
}
